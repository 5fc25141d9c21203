"""A data set in memory: labelled images of one shape, in named splits."""

import dataclasses
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:  # `predict` needs neither, and should not wait for SciPy
    from cifar_jax.data.images.depth import ValueRange
    from cifar_jax.data.splits.evidence import Evidence

SPLIT_NAMES = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a pixel store. Splits share their store, so cutting one copies no image."""

    store: np.ndarray  # uint8 (images, height, width, channels); may be a memory map
    rows: np.ndarray  # this split's places in the store
    labels: np.ndarray  # int32 indices into the classes
    ids: np.ndarray  # text: a relative path, or the position in the source's own split
    hashes: np.ndarray  # uint64 (images, 1), of the pixels before resizing
    groups: np.ndarray | None = None  # Pictures that share a value are not independent.
    seen: np.ndarray | None = None  # bool: the model has trained on it, a copy, or its group
    evidence: "Evidence | None" = None  # from which the groups were found

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.store[self.rows[index]]

    def take(self, index: np.ndarray | slice) -> Self:
        """The images that a mask, a slice or an array of places selects."""
        names = ("rows", "labels", "ids", "hashes", "groups", "seen")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: array[index] for name, array in arrays.items() if array is not None}
        evidence = self.evidence and self.evidence.take(index)
        return dataclasses.replace(self, evidence=evidence, **taken)

    def unseen(self) -> Self:
        """The images that may count towards a held-out figure."""
        return self if self.seen is None else self.take(~self.seen)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, any label, or their order."""
        return hashlib.sha256(self.hashes.tobytes() + self.labels.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    splits: dict[str, Split]  # `train`, and `validation` and `test` where there are any
    resize: str  # the rule that brings a picture of another shape to `image_shape`
    facts: dict[str, Any] = field(default_factory=dict)  # for data.json: files skipped, leaks
    true_labels: np.ndarray | None = None  # the source's own, if `train` has been given others
    value_range: "ValueRange" = None  # the one scale for pictures with more than 8 bits a value

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, height, width, channels = next(iter(self.splits.values())).store.shape
        return height, width, channels
