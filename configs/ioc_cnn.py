"""A convolutional network in which each logit is a convex function of the pixels.

It shows how accurate a convex network can be when it is trained with the techniques of `fast94`.
Set `model.args.convex=false` to train the same network without the constraint.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.model.name = "ioc_cnn"
    config.augment.flip = "alternating"
    config.augment.crop = 2
    config.augment.crop_padding = "reflect"

    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.1
    config.optimizer.momentum = 0.7
    config.optimizer.nesterov = True
    config.optimizer.rescale_kernels = True
    config.optimizer.schedule = "linear"
    config.optimizer.warmup_epochs = 0.1
    config.optimizer.final_rate = 0.01
    # Convexity needs most weights to be non-negative, so negative ones become 0 after each step.
    config.optimizer.projection = "clip"
    adam = {"name": "adamw", "momentum": 0.9}
    # Muon is meant for the hidden kernels, so the head and the normalisation layers use AdamW.
    config.optimizer.groups = {
        "head": adam | {"match": "^head/", "rate_scale": 1.0},
        "norms": adam | {"match": "^norm", "rate_scale": 0.3},
    }

    config.train.epochs = 26
    config.train.batch_size = 256
    config.train.label_smoothing = 0.05
    # Averaging over the mirror image keeps the model convex, as a mean of convex functions is.
    config.eval.tta = "auto"
    return config
