"""For your own pictures, from fresh weights. Its batch and its length follow the data's size."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("fast")
    config.data.max_image_size = (48, 96)
    config.data.balance = "auto"
    config.model.args = {"widths": (64, 128, 128), "norm_momentum": 0.8}
    config.augment.flip = "auto"
    config.augment.crop = 0
    config.augment.zoom = 0.3
    config.augment.sizes = (1.0,)
    config.train.epochs = "auto"
    config.train.auto_images = 45_000
    config.train.batch_size = "auto"
    config.train.monitor = "loss"  # on a small validation split, accuracy is mostly luck
    return config
