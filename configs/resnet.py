"""A ResNet of three stages, with warm-up-cosine AdamW."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.model.name = "resnet"
    config.augment.crop = 4
    config.augment.flip = True
    config.optimizer.learning_rate = 2e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.decay_only_kernels = True
    config.optimizer.schedule = "warmup_cosine"
    config.optimizer.warmup_epochs = 1.5  # 5% of the run
    config.train.epochs = 30
    return config
