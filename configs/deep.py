"""A ResNet that is 17 convolutions deep, yet has under 500,000 parameters at any image size.

It solves a course exercise with those limits, which `cifar-jax grade` checks. It trains with the
techniques of `fast94`, so that 12 epochs are enough.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.model.name = "resnet"
    # Eight blocks of two convolutions follow the first one. Narrow stages keep it under the limit.
    config.model.args = {"widths": (32, 48, 80), "blocks": (2, 3, 3)}
    config.augment.flip = "alternating"
    config.augment.crop = 3
    config.augment.crop_padding = "reflect"
    # Train on smaller images at first, which is quicker. These are shares of the full size.
    config.augment.sizes = (0.625, 0.75, 1.0)

    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.08
    config.optimizer.momentum = 0.8
    config.optimizer.nesterov = True
    config.optimizer.rescale_kernels = True
    config.optimizer.schedule = "linear"
    config.optimizer.warmup_epochs = 0.2
    config.optimizer.final_rate = 0.01
    others = {"name": "adamw", "momentum": 0.9, "rate_scale": 0.125, "weight_decay": 0.02}
    # Muon is meant for the hidden kernels, so the head and BatchNorm's parameters use AdamW.
    config.optimizer.groups = {"others": others | {"match": "^head/|/norm/"}}

    config.train.epochs = 12
    config.train.batch_size = 256
    config.train.label_smoothing = 0.1
    # At test time, average over each image and its mirror image, if training flips images.
    config.eval.tta = "auto"

    # The exercise's requirements. Its score is scaled for its game screenshots, not for CIFAR-10.
    config.grade.min_depth = 16
    config.grade.max_parameters = 500_000
    config.grade.min_residual_share = 0.5
    config.grade.score_range = (0.94, 0.96)
    config.grade.score_min_depth = 15
    config.grade.bonus_above = (0.93, 0.94)
    return config
