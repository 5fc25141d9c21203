"""A wider, deeper and longer `fast94`, aimed at 96% on CIFAR-10. It is meant for a GPU or TPU."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("fast94")
    config.model.args = {"widths": (128, 384, 512), "depth": 3, "activation": "gelu"}
    # A larger network that trains for longer needs stronger augmentation, or it would overfit.
    config.augment.crop = 4
    config.augment.cutout = 12
    config.augment.sizes = (0.75, 0.875, 1.0, 1.0)
    config.train.epochs = 37
    config.train.batch_size = 1024
    return config
