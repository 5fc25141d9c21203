"""Report copies: within a split, between splits, and under different labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cifar_jax.data.dataset import Split

EXAMPLES = 20


def overlaps(splits: Mapping[str, Split], groups: np.ndarray) -> dict[str, Any]:
    """`groups` has a value for each image of the splits in turn, shared by copies.

    Each count is of the images that repeat an earlier one; an example pairs the two ids, and
    `splits` says where each of them is.
    """
    ids = np.concatenate([split.ids for split in splits.values()])
    labels = np.concatenate([split.labels for split in splits.values()])
    homes = np.repeat(np.arange(len(splits)), [len(split) for split in splits.values()])
    names = np.array(list(splits))
    first, first_at_home = _first_of(groups), _first_of(groups * len(splits) + homes)

    def finding(repeats: np.ndarray, originals: np.ndarray) -> dict[str, Any]:
        shown = np.flatnonzero(repeats)[:EXAMPLES]
        pairs = np.stack([originals[shown], shown], axis=1)
        return {
            "count": int(repeats.sum()),
            "examples": ids[pairs].tolist(),
            "splits": names[homes[pairs]].tolist(),
        }

    return {
        "leaks": finding(homes != homes[first], first),
        "duplicates": finding(first_at_home != np.arange(len(ids)), first_at_home),
        "conflicts": finding(labels != labels[first], first),
    }


def _first_of(keys: np.ndarray) -> np.ndarray:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse]
