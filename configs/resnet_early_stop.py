"""`resnet` with early stopping: it trains until its validation loss stops falling.

The learning rate is constant, because a schedule would need to know the run's length in advance.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("resnet")
    config.optimizer.learning_rate = 1e-3
    config.optimizer.weight_decay = 1e-4
    config.optimizer.schedule = "constant"
    # This is only a limit. The run ends once 15 epochs in a row bring no lower loss.
    config.train.epochs = 200
    config.train.monitor = "loss"
    config.train.patience = 15
    return config
