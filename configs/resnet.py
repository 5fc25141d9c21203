"""A standard ResNet for CIFAR-10, with three stages of two residual blocks.

It is trained in the usual way: random crops and flips, and AdamW with a warm-up and cosine decay.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.model.name = "resnet"
    config.augment.crop = 4
    config.augment.flip = True
    config.optimizer.learning_rate = 2e-3
    config.optimizer.weight_decay = 0.05
    # Biases and BatchNorm's scales are left out of weight decay, as is customary.
    config.optimizer.decay_only_kernels = True
    config.optimizer.schedule = "warmup_cosine"
    # Warm up for 5% of the run.
    config.optimizer.warmup_epochs = 1.5
    config.train.epochs = 30
    return config
