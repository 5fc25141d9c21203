"""A good CIFAR-10 model, quickly: our shortest run that reaches 92.25% accuracy.

It is `fast94` with a narrower network and fewer epochs.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("fast94")
    # Unlike the record, hold out a validation split, to pick the best epoch and to calibrate.
    config.data.val_fraction = 0.1
    config.model.args = {"widths": (64, 192, 192)}
    # The images are 17 pixels wide in the first quarter of the run, then 25, and 32 in the last.
    config.augment.sizes = (17 / 32, 25 / 32, 25 / 32, 1.0)
    config.train.epochs = 8
    config.train.batch_size = 384
    # At test time, average over each image and its mirror image, if training flips images.
    config.eval.tta = "auto"
    return config
