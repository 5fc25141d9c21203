"""A small CNN on scikit-learn's digits: seconds on a laptop, and no download."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.data.source = "digits"
    config.model.args = {"widths": (32, 64), "batch_norm": True}
    config.augment.mixup = 0.2
    config.optimizer.learning_rate = 5e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.schedule = "warmup_cosine"
    config.train.epochs = 20
    config.train.batch_size = 64
    config.train.monitor = "loss"  # 180 images are too few for accuracy to tell epochs apart
    return config
