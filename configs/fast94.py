"""The 94% CIFAR-10 speed record's recipe: all 50,000 images, the last weights, six views.

After KellerJordan/cifar10-airbench and fulcrumresearch/cifar-10-speedrun.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.data.val_fraction = 0.0
    config.model.name = "speednet"
    config.augment.flip = "alternating"
    config.augment.crop = 2
    config.augment.crop_padding = "reflect"
    config.augment.offset = 0.14
    config.augment.gain = 0.13
    config.augment.sizes = (17 / 32, 24 / 32, 25 / 32, 1.0)  # these fill Winograd's tiles

    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.2255
    config.optimizer.momentum = 0.655
    config.optimizer.nesterov = True
    config.optimizer.weight_decay = 1.6e-3
    config.optimizer.rescale_kernels = True
    config.optimizer.schedule = "linear"
    config.optimizer.warmup_epochs = 0.0
    config.optimizer.final_rate = 0.05
    # SGD's rates are large because the logits are divided by 256.
    biases = {"name": "sgd", "momentum": 0.825, "rate_scale": 390.0, "weight_decay": 1.82e-5}
    config.optimizer.groups = {
        "head": biases | {"match": "^head/", "rate_scale": 3690.0, "weight_decay": 1.92e-6},
        "norms": biases | {"match": r"norm\d/bias"},
        "whitening": biases | {"match": "^whitening/", "until": 0.025},
    }
    # The rates above are the record's. These two let them follow our batch and length.
    config.optimizer.tuned_batch_size = 1536
    config.optimizer.tuned_steps = 288

    config.train.epochs = 10
    config.train.batch_size = 768
    config.train.label_smoothing = 0.09
    config.train.average_last = 0.07
    config.eval.tta = "six"
    return config
