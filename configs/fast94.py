"""The recipe of the speed record for 94% accuracy on CIFAR-10.

It follows KellerJordan/cifar10-airbench and fulcrumresearch/cifar-10-speedrun, with smaller batches
and smaller images in the first epochs. Its odd-looking values were tuned for those records.
docs/recipes.md explains each technique.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    # Train on all 50,000 images. With no validation split, the last weights become the model.
    config.data.val_fraction = 0.0
    config.model.name = "speednet"
    config.augment.flip = "alternating"
    config.augment.crop = 2
    config.augment.crop_padding = "reflect"
    config.augment.offset = 0.14
    config.augment.gain = 0.13
    # Train on smaller images at first. These sizes fill the tiles of our Winograd convolution.
    config.augment.sizes = (17 / 32, 24 / 32, 25 / 32, 1.0)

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
        # The whitening layer learns only during the first 2.5% of the run.
        "whitening": biases | {"match": "^whitening/", "until": 0.025},
    }
    # The rates above were tuned for this batch size and this many steps. They are rescaled to ours.
    config.optimizer.tuned_batch_size = 1536
    config.optimizer.tuned_steps = 288

    config.train.epochs = 12
    config.train.batch_size = 768
    config.train.label_smoothing = 0.09
    # Average the weights over the last 7% of the run.
    config.train.average_last = 0.07
    # At test time, average over six views: each image and its mirror image, in three positions.
    config.eval.tta = "six"
    return config
