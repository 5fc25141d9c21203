"""A residual network of four stages, each with one block and a pooling layer.

It reproduces a published experiment that reported 92.25% on CIFAR-10, and keeps its settings.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.model.name = "resnet"
    config.model.args = {
        "widths": (64, 128, 256, 512),
        "blocks": (1, 1, 1, 1),
        "downsample": "pool",
    }
    config.model.dropout = 0.3
    config.augment.flip = True
    config.augment.crop = 4
    config.augment.brightness = 0.1
    config.augment.contrast = 0.1
    config.augment.erasing = 0.1
    # With `adam`, unlike `adamw`, weight decay is an L2 penalty that is added to the gradient.
    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.weight_decay = 5e-4
    config.optimizer.schedule = "cosine"
    # Change the rate once an epoch, as a PyTorch loop does that steps its scheduler by the epoch.
    config.optimizer.step_per_epoch = True
    config.train.epochs = 50
    config.train.patience = 10
    config.grade.min_accuracy = 0.9
    return config
