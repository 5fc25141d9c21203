"""`resnet` at a constant rate, until its validation loss stops falling."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("resnet")
    config.optimizer.learning_rate = 1e-3
    config.optimizer.weight_decay = 1e-4
    config.optimizer.schedule = "constant"
    config.train.epochs = 200
    config.train.monitor = "loss"
    config.train.patience = 15
    return config
