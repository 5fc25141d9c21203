"""The textbook baseline: three convolutions, and no tricks."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.data.normalize = "symmetric"
    config.model.name = "cnn"
    config.optimizer.learning_rate = 3e-3
    config.optimizer.weight_decay = 1e-4
    config.train.epochs = 10
    return config
