"""Which labels are likely wrong, judged by models that did not train on them."""

import numpy as np

from cifar_jax.data.copies import THUMBNAIL_SHAPE, copy_groups
from cifar_jax.data.dataset import Split
from cifar_jax.data.decoding import decode
from cifar_jax.errors import InputError


def doubt(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From 0 to 1, and above a half where another class is likelier than the label.

    It is the best rival's lead. A low p(label) alone would also flag pictures that are merely hard.
    """
    given = labels[:, None] == np.arange(probabilities.shape[1])
    return (1 + np.where(given, 0, probabilities).max(axis=1) - probabilities[given]) / 2


def assign_folds(split: Split, folds: int, seed: int) -> np.ndarray:
    """Each image's fold. Classes are dealt out evenly, and copies of a picture stay together."""
    small = np.stack([decode(split.store[row], THUMBNAIL_SHAPE, "stretch") for row in split.rows])
    copies = copy_groups(split.hashes[:, 0], split.labels, small)
    originals, group = np.unique(copies, return_inverse=True)
    if len(originals) < 2 * folds:
        raise InputError(
            f"{len(originals)} different images are too few for {folds} folds; "
            "each fold needs at least two"
        )
    tickets = np.random.default_rng(seed).random(len(originals))
    turn = np.argsort(np.lexsort((tickets, split.labels[originals])))
    return (turn % folds)[group]
