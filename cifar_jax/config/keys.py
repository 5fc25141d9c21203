"""Every config key. Defaults, checks and docs/config.md all come from this table."""

import re

from cifar_jax.config.data_keys import DATA_KEYS
from cifar_jax.config.grade_keys import GRADE_KEYS
from cifar_jax.config.key import (
    AUTO,
    FLAG,
    FRACTION,
    POSITIVE,
    PROBABILITY,
    TABLE,
    TEXT,
    Key,
    Kind,
    either,
    number,
    one_of,
    optional,
    several,
    whole,
)

EPOCHS = whole(1, 1_000_000)

AUGMENT_KEYS = {
    "flip": Key(
        False,
        either(FLAG, one_of("alternating", "auto")),
        "Mirror half of the images. `alternating` inverts each image's choice every epoch; "
        "`auto` does so unless mirroring seems to change the class.",
    ),
    "crop": Key(0, whole(0, 1024), "Pad by this many pixels, then crop at random."),
    "crop_padding": Key("zero", one_of("zero", "reflect"), "What the crop pads with."),
    "zoom": Key(0.0, FRACTION, "Cut away up to this share of each side, and enlarge the rest."),
    "brightness": Key(0.0, PROBABILITY, "Scale the pixels by 1 plus or minus up to this."),
    "contrast": Key(0.0, PROBABILITY, "Likewise their distance from the image's mean grey."),
    "saturation": Key(0.0, PROBABILITY, "Likewise their distance from each pixel's grey."),
    "offset": Key(0.0, number(0, 1000), "Add plus or minus up to this to the normalised image."),
    "gain": Key(0.0, PROBABILITY, "Then scale it by 1 plus or minus up to this."),
    "erasing": Key(0.0, PROBABILITY, "The chance of erasing a rectangle of 2 to 33% of the area."),
    "cutout": Key(0, whole(0, 1024), "Erase a square of this side from every image."),
    "mixup": Key(0.0, number(0, 1000), "Mixup's alpha."),
    "cutmix": Key(
        0.0, number(0, 1000), "CutMix's alpha. With Mixup too, each batch gets one of them."
    ),
    "randaugment": Key(0, whole(0, 10), "How many RandAugment operations each image gets."),
    "randaugment_magnitude": Key(9, whole(0, 30), "Their strength."),
    "sizes": Key(
        (1.0,),
        several(number(0, 1, above=True)),
        "Growing image size: equal parts of the run train at these shares of the full size.",
    ),
}

MODEL_KEYS = {
    "name": Key(
        "cnn",
        either(TEXT, Kind("a Flax module's class", lambda value: isinstance(value, type))),
        "`cnn`, `resnet`, `ioc`, `ioc_cnn`, `speednet`, your own as `file.py:Net` or "
        "`module:Net`, or `auto`: the network that `init_from` holds.",
    ),
    "args": Key({}, TABLE, "The module's arguments. Overriding `model.name` clears the recipe's."),
    "dropout": Key(0.0, FRACTION, "Dropout before the last layer; passed on as `dropout`."),
    "init_from": Key(None, optional(TEXT), "Weights to start from: a run, a file or a hub name."),
    "freeze": Key(None, optional(TEXT), "A regular expression; parameters that match stay fixed."),
}

OPTIMIZER_KEYS = {
    "name": Key(
        "adamw",
        one_of("adamw", "adam", "sgd", "muon"),
        "`adamw` and `muon` decay the weights directly; `adam` and `sgd` add L2 to the gradient.",
    ),
    "learning_rate": Key(1e-3, POSITIVE, "The peak rate."),
    "weight_decay": Key(0.0, number(), "Weight decay, or the L2 coefficient."),
    "decay_only_kernels": Key(
        False, FLAG, "Spare biases, scales and embeddings from weight decay."
    ),
    "momentum": Key(0.9, FRACTION, "Momentum; for Adam, its first beta."),
    "nesterov": Key(False, FLAG, "Nesterov's momentum."),
    "schedule": Key(
        "constant",
        one_of("constant", "cosine", "warmup_cosine", "linear"),
        "How the rate falls from its peak. `warmup_cosine` and `linear` climb to it first.",
    ),
    "warmup_epochs": Key(1.0, number(), "The length of the climb; at most half of the run."),
    "warmup_start": Key(0.0, PROBABILITY, "The rate at step 0, as a share of the peak."),
    "final_rate": Key(0.0, PROBABILITY, "The rate at the end, as a share of the peak."),
    "schedule_epochs": Key(None, optional(EPOCHS), "The schedule's length, if not the run's."),
    "step_per_epoch": Key(False, FLAG, "Hold the rate constant within each epoch."),
    "clip_norm": Key(None, optional(POSITIVE), "Clip the gradient to this global norm."),
    "projection": Key(
        "exp",
        one_of("exp", "clip"),
        "What becomes of a negative weight that the model marks as non-negative: exp(w - 5), or 0.",
    ),
    "rescale_kernels": Key(
        False, FLAG, "Muon holds each kernel's norm at the root of its outputs. Needs BatchNorm."
    ),
    "groups": Key({}, TABLE, "Parameter groups with settings of their own, by name."),
    "tuned_batch_size": Key(
        None, optional(whole(1)), "The batch that the rates were tuned at; they follow another."
    ),
    "tuned_steps": Key(None, optional(whole(1)), "Likewise the run length, in steps."),
}

GROUP_KEYS = {
    "match": Key("", TEXT, "A regular expression, sought in paths such as `stem/conv/kernel`."),
    "rate_scale": Key(1.0, number(), "The group's rate, as a multiple of `learning_rate`."),
    "until": Key(1.0, PROBABILITY, "The group learns only for this share of the run."),
} | {name: OPTIMIZER_KEYS[name] for name in ("name", "weight_decay", "momentum", "nesterov")}

TRAIN_KEYS = {
    "epochs": Key(10, either(EPOCHS, AUTO), "Passes over the data; `auto` suits its size."),
    "auto_images": Key(
        40_000,
        whole(1),
        "With `epochs=auto`, 1,000 images train this long; n, √(n / 1,000) times it.",
    ),
    "batch_size": Key(128, either(whole(1), AUTO), "Images a step, over all devices."),
    "accumulate": Key(
        1,
        whole(1, 1024),
        "Pass each batch through the network in this many pieces, to save memory.",
    ),
    "precision": Key(
        "auto",
        one_of("auto", "float32", "bfloat16"),
        "Of the products in training. `auto` takes the faster for each layer on this hardware.",
    ),
    "label_smoothing": Key(0.0, FRACTION, "The share of each target spread over all classes."),
    "monitor": Key(
        "accuracy", one_of("accuracy", "loss"), "The validation figure that picks the best epoch."
    ),
    "patience": Key(None, optional(whole(1)), "Stop after this many epochs without a new best."),
    "average_last": Key(0.0, PROBABILITY, "Average the weights over this last share of the run."),
    "checkpoint_seconds": Key(
        60.0, number(), "Save about this often. No part of a run's identity."
    ),
}

EVAL_KEYS = {
    "tta": Key(
        False,
        either(FLAG, one_of("flip", "six", "auto")),
        "Test-time views: `flip` (or true) adds the mirror image, `six` two shifts and their "
        "mirrors too; `auto` is `flip` if training flips.",
    ),
    "test": Key(True, FLAG, "False leaves the test pass to a later `evaluate --split=test`."),
}

FOLDER_NAME = Kind(
    "letters, digits, dots, dashes and underscores",
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"\w[\w.-]*", value)),
)

KEYS = {
    "name": Key("custom", FOLDER_NAME, "Starts the run folder's name; by default the file's."),
    "seed": Key(0, whole(), "Decides the initial weights, the order and the augmentation."),
} | {
    f"{group}.{name}": key
    for group, keys in {
        "data": DATA_KEYS,
        "augment": AUGMENT_KEYS,
        "model": MODEL_KEYS,
        "optimizer": OPTIMIZER_KEYS,
        "train": TRAIN_KEYS,
        "eval": EVAL_KEYS,
        "grade": GRADE_KEYS,
    }.items()
    for name, key in keys.items()
}
