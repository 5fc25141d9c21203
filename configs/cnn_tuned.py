"""The `cnn` baseline with the usual improvements, to show how much they add.

It gains BatchNorm, random crops and flips, a learning-rate schedule and test-time flips. It also
trains for longer, because augmented images take longer to learn.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("cnn")
    config.model.args = {"batch_norm": True}
    config.augment.crop = 4
    config.augment.flip = True
    config.optimizer.schedule = "warmup_cosine"
    # The warm-up starts at a rate of 1e-4. This key is a share of the peak rate, 3e-3.
    config.optimizer.warmup_start = 1e-4 / 3e-3
    config.train.epochs = 30
    # At test time, average over each image and its mirror image, if training flips images.
    config.eval.tta = "auto"
    return config
