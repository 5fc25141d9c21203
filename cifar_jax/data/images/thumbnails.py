"""The small grey thumbnail of each picture, from which its copies are recognised."""

import numpy as np
from PIL import Image

SIDE = 32


def thumbnail(image: Image.Image) -> np.ndarray:
    """The whole picture in grey, stretched to uint8 (SIDE, SIDE).

    It does not depend on the size or the resize rule that a model uses, so neither do the splits.
    """
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(small.convert("L"))


def thumbnails_of(images: np.ndarray) -> np.ndarray:
    """`thumbnail` of each of a stack of uint8 images, shaped (images, height, width, 1 or 3)."""
    planes = images[..., 0] if images.shape[-1] == 1 else images
    if images.shape[1:3] != (SIDE, SIDE):
        return np.stack([thumbnail(Image.fromarray(image)) for image in planes])
    tall = Image.fromarray(planes.reshape(-1, *planes.shape[2:]))  # one call converts them all
    return np.asarray(tall.convert("L")).reshape(-1, SIDE, SIDE)
