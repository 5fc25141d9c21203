"""Train a narrow `fast` on your own pictures, starting from random weights.

The values that are `auto` are chosen from your data. For photographs, `probe` is more accurate.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("fast")
    # The first limit is for a CPU, and the second for a GPU or TPU.
    config.data.max_image_size = (48, 96)
    config.data.balance = "auto"
    # Batches may be as small as 16 images, so BatchNorm averages over more of them than in `fast`.
    config.model.args = {"widths": (64, 128, 128), "norm_momentum": 0.8}
    config.augment.flip = "auto"
    # Zoom in place of shifting: a zoom is a share of the image, so it suits any image size.
    config.augment.crop = 0
    config.augment.zoom = 0.3
    config.augment.sizes = (1.0,)
    config.train.epochs = "auto"
    # That is 45 epochs for 1,000 images. Smaller data sets get more epochs, and larger ones fewer.
    config.train.auto_images = 45_000
    config.train.batch_size = "auto"
    # Choose the best epoch by loss: on a small validation split, accuracy is mostly luck.
    config.train.monitor = "loss"
    return config
