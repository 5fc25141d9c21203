"""Choose the shape that a source's pictures are brought to."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from cifar_jax.config import DataConfig

SMALL_SIDE = 96  # images of one size keep it up to this side, whatever the recipe's limit
SAMPLE = 200  # headers read to learn the pictures' sizes


def survey(pictures: Any) -> np.ndarray:
    """The height, width and channels of some of the pictures, spread over the source."""
    if isinstance(pictures, np.ndarray):
        return np.array([pictures.shape[1:]])

    from cifar_jax.data.images.decoding import shape_of
    from cifar_jax.data.images.picture_files import Unreadable

    shapes = []
    for row in np.unique(np.linspace(0, len(pictures) - 1, SAMPLE).astype(int)).tolist():
        with suppress(Unreadable):  # decoding will report it
            shapes.append(shape_of(pictures[row : row + 1][0]))
    return np.array(shapes or [(1, 1, 3)])


def choose_shape(shapes: np.ndarray, data: DataConfig, accelerator: bool) -> tuple[int, int, int]:
    """The height, width and channels to train at, given a `survey` of the pictures' own."""
    channels = data.channels or (3 if shapes[:, 2].max() >= 3 else 1)
    if data.image_size is not None:
        height, width = np.broadcast_to(data.image_size, 2).tolist()
    else:
        most = np.broadcast_to(data.max_image_size, 2)[int(accelerator)]
        height, width = _size(shapes[:, :2], min(data.min_image_size, most), most)
    return height, width, channels


def _size(sizes: np.ndarray, least: int, most: int) -> tuple[int, int]:
    """A "side" is that of the square with the same area, since area decides the cost."""
    side = math.sqrt(np.median(sizes.prod(axis=1)))
    typical = np.median(sizes, axis=0)
    one_size = (sizes == typical).all(axis=1).mean() >= 0.9  # a few strays do not count
    if one_size and least <= side <= max(most, SMALL_SIDE):
        return int(typical[0]), int(typical[1])

    side = min(max(side, least), most)
    aspects = sizes[:, 1] / sizes[:, 0]
    aspect = float(np.median(aspects))
    if (abs(np.log(aspects / aspect)) < 0.1).mean() < 0.9:  # mixed shapes meet in a square
        aspect = 1.0
    stretch = math.sqrt(min(max(aspect, 1 / 16), 16))
    height, width = (max(8, 8 * round(side * s / 8)) for s in (1 / stretch, stretch))
    return height, width  # multiples of 8 halve evenly three times
