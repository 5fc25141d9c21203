"""A data set: labelled images of one shape, in named splits, and their pixel statistics."""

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
# The mean and the standard deviation of ImageNet's red, green and blue.
IMAGENET = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255
EXACT_IMAGES = 256  # float32 sums this many squared bytes without rounding


@dataclass(frozen=True, eq=False)
class Split:
    """The images and labels of one split, such as `train`.

    The pixels are in `store`, an array that several splits share, so making a split copies no
    image.
    """

    store: np.ndarray  # uint8 (images, height, width, channels); may be a memory map
    rows: np.ndarray  # the indices of this split's images in the store
    labels: np.ndarray  # int32 indices into the classes
    ids: np.ndarray  # text: a relative path, or the position in the source's own split
    hashes: np.ndarray  # uint64 (images, 1), of the pixels before resizing
    groups: np.ndarray | None = None  # Pictures that share a value are not independent.
    seen: np.ndarray | None = None  # bool: the model has trained on it, a copy, or its group
    evidence: "Evidence | None" = None  # what the groups were worked out from

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the pixels of all the images, or of those that `index` selects, as uint8."""
        return self.store[self.rows[index]]

    def take(self, index: np.ndarray | slice) -> Self:
        """Return the smaller split that a mask, a slice or an array of indices selects."""
        names = ("rows", "labels", "ids", "hashes", "groups", "seen")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: array[index] for name, array in arrays.items() if array is not None}
        evidence = self.evidence and self.evidence.take(index)
        return dataclasses.replace(self, evidence=evidence, **taken)

    def unseen(self) -> Self:
        """Return the images that the model has not seen. Only these count as held out."""
        return self if self.seen is None else self.take(~self.seen)

    @cached_property
    def fingerprint(self) -> str:
        """A short hash that changes with any image, any label, or their order."""
        return hashlib.sha256(self.hashes.tobytes() + self.labels.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The classes and the splits that were loaded from one source."""

    classes: tuple[str, ...]
    splits: dict[str, Split]  # `train`, and `validation` and `test` where there are any
    resize: str  # the rule that brings a picture of another shape to `image_shape`
    facts: dict[str, Any] = field(default_factory=dict)  # for data.json: files skipped, leaks
    true_labels: np.ndarray | None = None  # the original training labels, if they were replaced
    value_range: "ValueRange" = None  # how pictures of more than 8 bits are scaled to 0 to 255

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The height, width and number of channels that all the images have."""
        _, height, width, channels = next(iter(self.splits.values())).store.shape
        return height, width, channels


def pixel_statistics(train: Split, method: str) -> dict[str, np.ndarray]:
    """Return the `mean` and `std` by which images are standardised, on the scale of 0 to 255.

    `method` is `data.normalize`. `symmetric` and `imagenet` are constants. `channel` and `pixel`
    are measured on the training images, for each channel or for each pixel.
    """
    mean: np.ndarray
    if method == "symmetric":
        mean = deviation = np.array([127.5])
    elif method == "imagenet":
        grey = train.store.shape[-1] == 1
        mean, deviation = (part.mean(keepdims=True) if grey else part for part in IMAGENET)
    else:
        moments = _moments(train)
        mean, mean_square = moments.mean(axis=(1, 2)) if method == "channel" else moments
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        deviation[deviation < 1e-4] = 255  # a constant pixel: 1, on the scale of 0 to 1
    return {"mean": mean.astype(np.float32), "std": deviation.astype(np.float32)}


def _moments(split: Split) -> np.ndarray:
    """Return each pixel's mean and mean square, reading the store in order, a chunk at a time."""
    sums = np.zeros((2, *split.store.shape[1:]))
    rows = np.sort(split.rows)
    step = max(1, min(EXACT_IMAGES, 2**20 // sums[0].size))
    for start in range(0, len(rows), step):
        images = split.store[rows[start : start + step]].astype(np.float32)
        sums[0] += images.sum(axis=0)
        sums[1] += np.square(images, out=images).sum(axis=0)
    return sums / len(rows)
