"""Which classes a source has, and each picture's number among them."""

from collections.abc import Sequence

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.sources.source import natural_order, some
from cifar_jax.errors import InputError


def training_classes(
    labels: np.ndarray, listed: Sequence[str] | None, name: str
) -> tuple[str, ...]:
    """The classes in the source's own order, or else those of the training labels, sorted."""
    values, counts = np.unique(labels, return_counts=True)
    found = values.tolist()
    if len(found) < 2:
        raise InputError(
            f"{name} has only one class to train on, {some(found)}; a classifier needs two or more"
        )
    if labels.dtype.kind in "iu" and found[-1] >= 2 * len(found):
        raise InputError(
            f"the label {found[-1]} in {name} is out of range, as there are only {len(found)} "
            "different labels; correct it, or number the classes from 0"
        )
    if 0 < (counts == 1).sum() < len(found):
        notice(f"the class {some(values[counts == 1])} has only one image; is it a mistake?")
    return tuple(listed or natural_order(map(str, found)))


def numbered(labels: np.ndarray, classes: Sequence[str], where: str, owner: str) -> np.ndarray:
    """int32 places in `classes`, matched by name."""
    found, inverse = np.unique(labels, return_inverse=True)
    names, places = [str(name) for name in found], {name: i for i, name in enumerate(classes)}
    if unknown := [name for name in names if name not in places]:
        raise InputError(
            f"{where} has the class {some(unknown)}, which is not among {owner} classes "
            f"({some(classes)}); correct the label or remove those images"
        )
    return np.array([places[name] for name in names], np.int32)[inverse]
