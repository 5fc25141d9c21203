"""Teach a finished model which pictures are familiar, so that `predict` can rate novelty."""

from dataclasses import replace

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.data.splits import cuts
from cifar_jax.inference.backbone import Backbone
from cifar_jax.inference.novelty import Novelty
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.training.setup import Setup

# A backbone that was trained must see pictures again for this, so it gets only a sample of them.
SAMPLE, FEWEST_A_CLASS, MOST_A_CLASS = 500, 8, 40


def probe_with_novelty(model: SavedModel, setup: Setup, features: np.ndarray) -> SavedModel:
    """The model of a linear probe, given the features of its training split."""
    train, start = setup.dataset.splits["train"], setup.start
    model = replace(model, frozen_backbone=start.is_as_published)
    if start.has_learnt(train):
        return with_novelty(model, setup)
    return replace(model, novelty=Novelty.fit(features, train.labels, train.groups))


def with_novelty(model: SavedModel, setup: Setup) -> SavedModel:
    """The model of a backbone that was trained further. Any other is returned as it is.

    The training pictures look more familiar to it than new ones do, so it needs a validation split.
    """
    train, validation = setup.dataset.splits["train"], setup.dataset.splits.get("validation")
    validation = validation and validation.unseen()
    if not (setup.start.is_pretrained and setup.network.built_in_name and validation):
        return model
    each = int(np.clip(SAMPLE // len(model.classes), FEWEST_A_CLASS, MOST_A_CLASS))
    train = _sample(train, train.labels, each)
    validation = _sample(validation, np.zeros_like(validation.labels), SAMPLE)
    backbone = Backbone.of(model)
    features, held_out = (backbone.of_split(split, cached=False) for split in (train, validation))
    return replace(model, novelty=Novelty.fit(features, train.labels, train.groups, held_out))


def _sample(split: Split, strata: np.ndarray, each: int) -> Split:
    keys = cuts.shuffle_keys(split.hashes[:, 0], 0, cuts.Purpose.SUBSET)
    return split.take(cuts.ranks(strata, keys) < each)
