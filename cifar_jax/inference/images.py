"""Whatever a caller means by "images", as uint8 batches of the model's shape."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.errors import InputError


def image_batches(images: Any, image_format: ImageFormat, size: int) -> Iterator[np.ndarray]:
    """The images, `size` at a time. An array that has the right shape already is not copied."""
    image_shape = image_format.shape
    if hasattr(images, "shape") and hasattr(images, "dtype"):
        images = _stacked(np.asarray(images), image_shape)
        if images.shape[1:] == image_shape:
            yield from (images[start : start + size] for start in range(0, len(images), size))
            return
    elif isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
        images = [images]

    pictures = iter(images)
    while batch := list(itertools.islice(pictures, size)):
        yield np.stack([image_format.decode(picture) for picture in batch])


def _stacked(array: np.ndarray, image_shape: tuple[int, int, int]) -> np.ndarray:
    """As (images, height, width, channels). Three axes are one image, or a stack of grey ones."""
    if array.dtype != np.uint8 or array.ndim not in (2, 3, 4):
        raise InputError(
            f"images must be uint8 from 0 to 255, shaped (height, width, channels) or a stack of "
            f"those; this array is {array.dtype} {array.shape}"
        )
    height, width, channels = image_shape
    if channels == 3 and array.shape[-3:] == (3, height, width) != image_shape:
        raise InputError(f"this array of {array.shape} has its channels first; move them last")
    if array.ndim == 3 and array.shape[2] <= 4 and array.shape[1:] != image_shape[:2]:
        return array[None]
    return array.reshape(-1, *array.shape[-2:], 1) if array.ndim < 4 else array
