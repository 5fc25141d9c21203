"""Which labels are likely wrong, judged by models that did not train on them."""

import numpy as np

from cifar_jax import objective
from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.analysis.linear_head import cross_validated_logits, fit_head
from cifar_jax.data.dataset import Split
from cifar_jax.data.splits import cuts
from cifar_jax.data.splits.evidence import first_with_same
from cifar_jax.errors import InputError


def doubt(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From 0 to 1, and above a half where another class is likelier than the label.

    It is the best rival's lead. A low p(label) alone would also flag pictures that are merely hard.
    """
    given = labels[:, None] == np.arange(probabilities.shape[1])
    return (1 + np.where(given, 0, probabilities).max(axis=1) - probabilities[given]) / 2


def judged_by_heads(features: np.ndarray, split: Split, classes: int, folds: int) -> np.ndarray:
    """Each image's class probabilities, from a linear head that was fitted without its group.

    Raises InputError if all the images are of one group.
    """
    labels, groups = split.labels, _groups_of(split)
    if len(np.unique(groups)) < 2:
        raise InputError("all the images are of one group, so none can be judged by the others")
    # One penalty and one temperature cannot memorise labels, so all the folds share them.
    penalty = fit_head(features, labels, classes, groups=groups).penalty
    logits = cross_validated_logits(
        features, labels, classes, groups=groups, folds=folds, penalty=penalty
    )
    return objective.probabilities(logits, fit_temperature(logits, labels))


def assign_folds(split: Split, folds: int, seed: int) -> np.ndarray:
    """Each image's fold. A group, such as a picture and its copies, stays in one."""
    groups = _groups_of(split)
    names, group = np.unique(groups, return_inverse=True)
    order = np.random.default_rng(seed).random(len(names))[group]
    return cuts.folds(split.labels, groups, order, folds)


def _groups_of(split: Split) -> np.ndarray:
    return first_with_same(split.hashes[:, 0]) if split.groups is None else split.groups
