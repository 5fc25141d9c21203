"""`cnn` with BatchNorm, augmentation, a schedule and flip averaging."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("cnn")
    config.model.args = {"batch_norm": True}
    config.augment.crop = 4
    config.augment.flip = True
    config.optimizer.schedule = "warmup_cosine"
    config.optimizer.warmup_start = 1e-4 / 3e-3
    config.train.epochs = 30
    config.eval.tta = "auto"  # the mirror image too, as long as training flips
    return config
