"""For 96% on CIFAR-10: `fast94`, wider, deeper and longer. It needs an accelerator."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("fast94")
    config.model.args = {"widths": (128, 384, 512), "depth": 3, "activation": "gelu"}
    config.augment.crop = 4
    config.augment.cutout = 12
    config.augment.sizes = (0.75, 0.875, 1.0, 1.0)
    config.train.epochs = 37
    config.train.batch_size = 1024
    return config
