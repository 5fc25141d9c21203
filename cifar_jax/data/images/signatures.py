"""How a picture is recognised: by a hash of its pixels, and its copies by a small thumbnail."""

import numpy as np
import xxhash
from PIL import Image

SIDE = 32
FEWEST_PIXELS = 36  # Smaller pictures, once enlarged, look like each other by chance.
SMALLEST_WITH_BARS = 48  # pixels a side; in a smaller picture, a margin is part of the drawing
BAR_LEVELS = 16  # JPEG leaves a plain bar's grey levels within this of each other


def thumbnail(image: Image.Image) -> np.ndarray:
    """The picture in grey, without any bars around it, stretched to uint8 (SIDE, SIDE).

    It does not depend on the size or the resize rule that a model uses, so neither do the splits.
    A tiny picture gets a blank thumbnail, which is nobody's copy.
    """
    if image.width * image.height < FEWEST_PIXELS:
        return np.zeros((SIDE, SIDE), np.uint8)
    small = _without_bars(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(small.convert("L"))


def thumbnails_of(images: np.ndarray) -> np.ndarray:
    """`thumbnail` of each of a stack of uint8 images, shaped (images, height, width, 1 or 3)."""
    planes = images[..., 0] if images.shape[-1] == 1 else images
    if images.shape[1:3] != (SIDE, SIDE):
        return np.stack([thumbnail(Image.fromarray(image)) for image in planes])
    tall = Image.fromarray(planes.reshape(-1, *planes.shape[2:]))  # one call converts them all
    return np.asarray(tall.convert("L")).reshape(-1, SIDE, SIDE)


def _without_bars(image: Image.Image) -> Image.Image:
    """Cut off the two equal, plain bars with which a picture was padded to another shape."""
    if min(image.size) < SMALLEST_WITH_BARS:
        return image
    grey = np.asarray(image.convert("L"), np.int16)
    shows = np.abs(grey - grey[0, 0]) > BAR_LEVELS
    top, bottom = _between_bars(shows.mean(axis=1))
    left, right = _between_bars(shows.mean(axis=0))
    return image.crop((left, top, right, bottom))


def _between_bars(filled: np.ndarray) -> tuple[int, int]:
    """Where the picture starts and ends, given the share of each line that is not the bars' grey.

    A bar ends at a straight edge right across the picture, as the margin of a drawing does not.
    """
    lines = np.flatnonzero(filled > 0.2)
    if len(lines) > len(filled) / 4:
        start, stop = int(lines[0]), int(lines[-1]) + 1
        is_centred = abs(start - (len(filled) - stop)) <= 2
        if is_centred and filled[[start + 1, stop - 2]].mean() > 0.7:
            return start, stop
    return 0, len(filled)


def content_hashes(images: np.ndarray) -> np.ndarray:
    """uint64 (images,) for uint8 (images, height, width, 1 or 3).

    A grey picture has the same hash whether it is stored with one channel or with three.
    """
    _, height, width, channels = images.shape
    middle = images[:, height // 2]
    # One row rules out nearly every colour picture, and saves looking at the rest of it.
    maybe_grey = (middle[..., 0] == middle[..., -1]).all(axis=1) & (channels == 3)
    hashes = []
    for image, check in zip(images, maybe_grey.tolist(), strict=True):
        if check and (image == image[..., :1]).all():
            image = image[..., 0]
        hashes.append(xxhash.xxh3_64_intdigest(image.tobytes(), seed=height << 32 | width))
    return np.array(hashes, np.uint64)
