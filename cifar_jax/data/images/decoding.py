"""The one decoder: any picture to upright 8-bit pixels of a given shape."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cifar_jax.data.images.picture_files import blaming, opened
from cifar_jax.errors import InputError

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# A JPEG can be decoded at down to an eighth of its size, several times faster. We do that from
# LARGE_SIDE up, and keep DRAFT_SIDE at least: so every smaller target starts from the same pixels.
LARGE_SIDE = 1024
DRAFT_SIDE = 256

HUGE_PIXELS = 64_000_000
_one_huge_picture = threading.Lock()  # keeps memory from growing with the number of threads

GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L", "I;16N", "F")
UPRIGHTING = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(picture: Picture, image_shape: Sequence[int], resize: str) -> np.ndarray:
    """uint8 (height, width, channels). `resize` is `stretch`, `crop` or `pad`."""
    shape = tuple(image_shape)
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape == shape:
        return picture
    return fitted(upright(picture, max(shape[:2])), shape, resize)


def upright(picture: Picture, side: int = 0) -> Image.Image:
    """The picture as people see it, in mode L or RGB, fit to be shrunk to `side` pixels."""
    if isinstance(picture, np.ndarray):
        return _opaque(_from_array(picture))
    if isinstance(picture, Image.Image):
        with blaming(getattr(picture, "filename", "") or "the PIL image"):
            return _as_seen(picture)
    if not isinstance(picture, str | os.PathLike | bytes):
        raise InputError(
            f"a picture is a path, a PIL image, an array or bytes, not {type(picture).__name__}"
        )
    with opened(picture) as image:
        if min(image.size) >= LARGE_SIDE:
            image.draft(None, (max(side, DRAFT_SIDE),) * 2)
        with _one_huge_picture if image.width * image.height > HUGE_PIXELS else nullcontext():
            return _as_seen(image)


def shape_of(picture: str | bytes | np.ndarray) -> tuple[int, int, int]:
    """The upright height, width and channels, from the header alone."""
    if not isinstance(picture, np.ndarray):
        with opened(picture) as image:
            on_its_side = "exif" in image.info and _orientation(image) >= 5
            height, width = image.size if on_its_side else image.size[::-1]
            return height, width, 1 if image.mode in GREY_MODES else 3
    height, width, channels = np.atleast_3d(picture).shape
    return height, width, channels


def fitted(image: Image.Image, image_shape: Sequence[int], resize: str) -> np.ndarray:
    height, width, channels = image_shape
    if image.size != (width, height):
        image = _resized(image, width, height, resize)
    mode = "L" if channels == 1 else "RGB"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(height, width, channels)


def _resized(image: Image.Image, width: int, height: int, rule: str) -> Image.Image:
    box, size = (0.0, 0.0, float(image.width), float(image.height)), (width, height)
    scales = width / image.width, height / image.height
    if rule == "crop":
        left = max(0.0, image.width - width / max(scales)) / 2
        top = max(0.0, image.height - height / max(scales)) / 2
        box = (left, top, image.width - left, image.height - top)
    elif rule == "pad":
        size = max(1, round(image.width * min(scales))), max(1, round(image.height * min(scales)))
    elif rule != "stretch":
        raise InputError(f"unknown resize rule '{rule}'; it must be stretch, crop or pad")
    image = image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)
    return ImageOps.pad(image, (width, height)) if size != (width, height) else image


def _from_array(array: np.ndarray) -> Image.Image:
    has_channels = array.ndim == 3 and array.shape[2] <= 4
    if array.dtype != np.uint8 or not (array.ndim == 2 or has_channels) or not array.size:
        raise InputError(
            "a picture as an array is uint8, shaped (height, width) or (height, width, channels); "
            f"this one is {array.dtype}, shaped {array.shape}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _as_seen(image: Image.Image) -> Image.Image:
    image.load()  # first, because loading a TIFF turns it upright and clears the tag
    turn = UPRIGHTING.get(_orientation(image))
    image = _opaque(_eight_bit(image))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata is no reason to lose the pixels
        return 1


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey down. Pillow's own conversion would clip it to white."""
    if image.mode[0] not in "IF":
        return image
    values, top = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"its values are not within 0 to {top}; save it with 8 or 16 bits")
    scaled = np.rint(values * 255) if image.mode == "F" else values >> 8
    grey = Image.fromarray(scaled.astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _opaque(image: Image.Image) -> Image.Image:
    """Lay what is transparent over white; or over black, if white would hide the whole picture."""
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image.convert("LA" if image.mode == "La" else "RGBA")
    for colour in ("white", "black"):
        flat = Image.new(mode, image.size, colour)
        flat.paste(layer, mask=layer)
        if min(np.ravel(flat.getextrema())) < 255 or layer.getbbox() is None:
            break
    return flat
