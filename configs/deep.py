"""17 convolutions deep, in under 500,000 parameters at any image size."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("resnet")
    config.model.args = {"widths": (32, 64, 80), "blocks": (3, 3, 2)}
    config.optimizer.learning_rate = 6e-3
    config.train.label_smoothing = 0.1
    config.eval.tta = "auto"  # the mirror image too, as long as training flips
    return config
