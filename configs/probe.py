"""Fit a linear head to the features of a pretrained network, which itself stays as it is.

This is what `cifar-jax train photos/` runs, and the recipe to try first on your own pictures. It
needs only a few of each class. The backbone sees each picture once, and its features are cached.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    # Small pictures are enlarged, since the backbone learnt from large ones.
    config.data.min_image_size = 224
    # The first limit is for a CPU, and the second for a GPU or TPU.
    config.data.max_image_size = (128, 224)
    config.data.balance = "auto"
    # The features are computed anyway, and they can tell two views of one subject.
    config.data.group_by_features = True
    # Fewer test images than this would leave the accuracy uncertain by up to 10 points either way.
    config.data.cross_validate_below = 100
    # Take the architecture from the pretrained weights.
    config.model.name = "auto"
    config.model.init_from = "timm/convnext_tiny.fb_in22k"
    config.train.method = "linear_probe"
    return config
