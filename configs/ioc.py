"""An input-output convex network with one hidden layer, trained on all 50,000 images."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.seed = 11023
    config.data.normalize = "pixel"
    config.data.val_fraction = 0.0
    config.model.name = "ioc"
    config.optimizer.name = "sgd"
    config.optimizer.learning_rate = 0.05
    config.optimizer.momentum = 0.0
    config.train.epochs = 100
    config.train.batch_size = 64
    return config
