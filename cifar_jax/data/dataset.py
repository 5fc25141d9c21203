"""A data set in memory: labelled images of one shape, in named splits."""

import dataclasses
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a pixel store. Splits share their store, so cutting one copies no image."""

    store: np.ndarray  # uint8 (images, height, width, channels); may be a memory map
    rows: np.ndarray  # this split's places in the store
    labels: np.ndarray  # int32 indices into the classes
    ids: np.ndarray  # text: a relative path, or the position in the source's own split
    hashes: np.ndarray  # uint64 (images, k): images that share any of these are the same image
    groups: np.ndarray | None = None  # pictures that share a value are not independent

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.store[self.rows[index]]

    def take(self, index: np.ndarray | slice) -> Self:
        parts = ["rows", "labels", "ids", "hashes"] + ["groups"] * (self.groups is not None)
        return dataclasses.replace(self, **{name: getattr(self, name)[index] for name in parts})

    def without(self, hashes: np.ndarray) -> Self:
        """The images that are none of those with these hashes."""
        return self.take(np.flatnonzero(~np.isin(self.hashes, hashes).any(axis=1)))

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

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, height, width, channels = next(iter(self.splits.values())).store.shape
        return height, width, channels
