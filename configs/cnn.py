"""The textbook baseline for CIFAR-10: three convolutions, trained with AdamW.

It has no augmentation, BatchNorm or schedule, so that you can measure what each of those adds.
`cnn_tuned` has all three.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    # Scale the pixels to run from -1 to 1, as PyTorch's CIFAR-10 tutorial does.
    config.data.normalize = "symmetric"
    config.model.name = "cnn"
    config.optimizer.learning_rate = 3e-3
    config.optimizer.weight_decay = 1e-4
    config.train.epochs = 10
    return config
