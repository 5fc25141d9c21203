"""A first run: a small CNN on scikit-learn's digits. It takes seconds, and downloads nothing."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.data.source = "digits"
    # Two convolutions are enough for images of 8 x 8 pixels.
    config.model.args = {"widths": (32, 64), "batch_norm": True}
    # Mixup is the only augmentation, because a flip would change what a digit means.
    config.augment.mixup = 0.2
    config.optimizer.learning_rate = 5e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.schedule = "warmup_cosine"
    config.train.epochs = 20
    config.train.batch_size = 64
    # Choose the best epoch by loss: 180 images are too few for accuracy to tell epochs apart.
    config.train.monitor = "loss"
    return config
