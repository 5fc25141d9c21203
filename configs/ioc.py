"""An input-output convex (IOC) network: each logit is a convex function of the pixels.

It reproduces a published experiment, and keeps that experiment's settings: one hidden layer, plain
SGD, and all 50,000 images for training. `mlp` is the same network without the constraint, and
docs/convex.md compares them.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.seed = 11023
    # Standardise each pixel separately, since a dense layer treats each as its own feature.
    config.data.normalize = "pixel"
    config.data.val_fraction = 0.0
    config.model.name = "ioc"
    config.optimizer.name = "sgd"
    config.optimizer.learning_rate = 0.05
    config.optimizer.momentum = 0.0
    config.train.epochs = 100
    config.train.batch_size = 64
    return config
