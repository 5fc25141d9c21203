"""The shortest run to 92.25% on CIFAR-10: `fast94`, smaller, with a validation split."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("fast94")
    config.data.val_fraction = 0.1
    config.model.args = {"widths": (64, 192, 192)}
    config.augment.sizes = (17 / 32, 25 / 32, 25 / 32, 1.0)
    config.train.epochs = 8
    config.train.batch_size = 384
    config.eval.tta = "auto"  # the mirror image too, as long as training flips
    return config
