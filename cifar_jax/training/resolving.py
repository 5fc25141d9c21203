"""Decide every `auto` of a config, once, and freeze it for training."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cifar_jax.config import Config, ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.augment.symmetry import mirror_is_safe
from cifar_jax.data.dataset import Dataset
from cifar_jax.devices import hardware
from cifar_jax.errors import InputError
from cifar_jax.models.building import BUILT_IN
from cifar_jax.models.pretrained import family_named
from cifar_jax.models.pretrained.family import Tuning
from cifar_jax.training.starting_point import StartingPoint

AUTO_STEPS_PER_EPOCH = 64  # what `train.batch_size=auto` aims for
AUTO_BATCH_SIZES, AUTO_EPOCHS = (16, 128), (3, 200)  # the least and the most
UNEVEN = 3  # `data.balance=auto` acts if one class has this many times the images of another.


def with_starting_point(requested: ConfigDict, start: StartingPoint) -> ConfigDict:
    """A copy of the config in which the network and the images suit the starting weights.

    This part comes first, because the data cannot be loaded until the images' size is known.
    """
    config = copy.deepcopy(requested)
    if config.model.name == "auto":
        if start.network_name not in BUILT_IN:
            raise InputError(
                "model.name=auto needs model.init_from to hold a built-in network; "
                "otherwise name the network, as in --config.model.name=file.py:Net"
            )
        config.model.name = start.network_name
        config.model.args = {**start.network_args, **config.model.args.to_dict()}
    if config.model.train_blocks == "auto":
        config.model.train_blocks = None if config.model.freeze else _tuning(config).train_blocks
    if start.image_shape:
        config.data.image_size = config.data.image_size or start.image_shape[:2]
        config.data.channels = config.data.channels or start.image_shape[2]
    elif start.weights:
        config.data.channels = 3
        config.data.normalize = "channel" if start.statistics else "imagenet"
    return config


def _tuning(config: ConfigDict) -> Tuning:
    family = family_named(config.model.name)
    return family.tuning if family and config.model.init_from else Tuning()


def flips_keep_the_class(dataset: Dataset) -> bool:
    """The test behind `augment.flip=auto`. It uses the source's labels, and not noisy ones."""
    train, true = dataset.splits["train"], dataset.true_labels
    return mirror_is_safe(train if true is None else replace(train, labels=true))


def resolve(requested: ConfigDict, labels: np.ndarray, may_flip: Callable[[], bool]) -> Config:
    """The frozen config for these training labels and this hardware, with no choice left open.

    `may_flip` is only called for `augment.flip=auto`, since that test takes a moment.
    """
    config, images = copy.deepcopy(requested), len(labels)
    train, counts = config.train, np.unique(labels, return_counts=True)[1]
    if train.batch_size == "auto":
        size = 2 ** round(math.log2(images / AUTO_STEPS_PER_EPOCH))
        train.batch_size = int(np.clip(size, *AUTO_BATCH_SIZES))
    if train.epochs == "auto":
        epochs = round(train.auto_images * (images / 1000) ** 0.5 / images)
        train.epochs = int(np.clip(epochs, *AUTO_EPOCHS))
    train.batch_size = min(train.batch_size, images)
    train.accumulate = min(train.accumulate, train.batch_size)
    train.batch_size -= train.batch_size % train.accumulate

    if config.optimizer.learning_rate == "auto":
        config.optimizer.learning_rate = _tuning(config).learning_rate

    # Where bfloat16 gains, `auto` stays: each layer then takes it only if it is large enough.
    if train.precision == "auto" and not hardware.gains_from_bfloat16():
        train.precision = "float32"

    if config.data.balance == "auto":
        config.data.balance = "logits" if counts.max() >= UNEVEN * counts.min() else "none"
        if config.data.balance == "logits":
            notice(
                f"the classes have from {counts.min():,} to {counts.max():,} training images, so "
                "training gives each class an equal say (--config.data.balance=none turns that off)"
            )

    if config.augment.flip == "auto":
        config.augment.flip = "alternating" if may_flip() else False
        if not config.augment.flip:
            notice("horizontal flips are off, since they seem to change the class (augment.flip)")
    views = {False: "plain", True: "flip", "auto": "flip" if config.augment.flip else "plain"}
    config.eval.tta = views.get(config.eval.tta, config.eval.tta)
    if config.eval.tta != "plain" and not config.augment.flip:
        notice("eval.tta adds mirror images, which training never shows; that can cost accuracy")
    return Config.of(config)
