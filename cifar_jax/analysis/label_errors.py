"""Which labels are likely wrong, judged by models that did not train on them."""

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.data.splits import cuts
from cifar_jax.data.splits.evidence import first_with_same


def doubt(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From 0 to 1, and above a half where another class is likelier than the label.

    It is the best rival's lead. A low p(label) alone would also flag pictures that are merely hard.
    """
    given = labels[:, None] == np.arange(probabilities.shape[1])
    return (1 + np.where(given, 0, probabilities).max(axis=1) - probabilities[given]) / 2


def assign_folds(split: Split, folds: int, seed: int) -> np.ndarray:
    """Each image's fold. A group, such as a picture and its copies, stays in one."""
    groups = first_with_same(split.hashes[:, 0]) if split.groups is None else split.groups
    names, group = np.unique(groups, return_inverse=True)
    order = np.random.default_rng(seed).random(len(names))[group]
    return cuts.folds(split.labels, groups, order, folds)
