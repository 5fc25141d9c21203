"""The one decoder: any picture to upright 8-bit pixels of a given shape."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cifar_jax.data.images.depth import ValueRange, is_deep_colour, select_low_bytes, to_eight_bits
from cifar_jax.data.images.picture_files import blaming, opened
from cifar_jax.errors import InputError

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# A JPEG can be decoded at down to an eighth of its size, several times faster. We do that from
# LARGE_SIDE up, and keep DRAFT_SIDE at least: so every smaller target starts from the same pixels.
LARGE_SIDE = 1024
DRAFT_SIDE = 256

NEARLY_WHITE = 240  # A drawing that is brighter on average cannot be seen on white.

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


@dataclass(frozen=True)
class ImageFormat:
    """How every picture is brought to the array that a model takes."""

    shape: tuple[int, int, int]  # height, width and channels
    resize: str  # `stretch`, `crop` or `pad`
    value_range: ValueRange = None

    def decode(self, picture: Picture) -> np.ndarray:
        """The picture in this format; see `decode`."""
        return decode(picture, self.shape, self.resize, self.value_range)


@dataclass(frozen=True)
class Photo:
    """A picture at its own size, and what else its file tells."""

    image: Image.Image  # upright and opaque, in mode L or RGB
    taken: int = 0  # when, in seconds since the year 1; 0 if the file does not say
    deep_values: np.ndarray | None = None  # as they are stored, if they have more than 8 bits


def decode(
    picture: Picture, image_shape: Sequence[int], resize: str, value_range: ValueRange = None
) -> np.ndarray:
    """A picture as a model takes it: uint8, shaped (height, width, channels).

    `resize` is `stretch`, `crop` or `pad`. `value_range` matters only to pictures with more than
    8 bits a value. Raises `Unreadable` for a file that is damaged or is no picture.
    """
    shape = tuple(image_shape)
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape == shape:
        return picture
    return fitted(read_photo(picture, max(shape[:2]), value_range).image, shape, resize)


def read_photo(picture: Picture, side: int = 0, value_range: ValueRange = None) -> Photo:
    """The picture as people see it, with enough pixels to be shrunk to `side`."""
    if isinstance(picture, np.ndarray):
        return Photo(_opaque(_from_array(picture)))
    if isinstance(picture, Image.Image):
        with blaming(getattr(picture, "filename", "") or "the PIL image"):
            return _as_seen(picture, value_range)
    if not isinstance(picture, str | os.PathLike | bytes):
        raise InputError(
            f"a picture is a path, a PIL image, an array or bytes, not {type(picture).__name__}"
        )
    with opened(picture) as image:
        # Only for a JPEG: asked for a draft, a HEIC file gives its embedded thumbnail.
        if image.format in ("JPEG", "MPO") and min(image.size) >= LARGE_SIDE:
            image.draft(None, (max(side, DRAFT_SIDE),) * 2)
        with _one_huge_picture if image.width * image.height > HUGE_PIXELS else nullcontext():
            low_bytes = _low_bytes(picture) if is_deep_colour(image) else None
            return _as_seen(image, value_range, low_bytes)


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
    """The picture as uint8 of `image_shape`, resized by the rule that `data.resize` names."""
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


def _low_bytes(picture: str | os.PathLike[str] | bytes) -> np.ndarray:
    with opened(picture) as image:
        select_low_bytes(image)
        return np.asarray(image)[..., :3]


def _as_seen(
    image: Image.Image, value_range: ValueRange, low_bytes: np.ndarray | None = None
) -> Photo:
    image.load()  # first, because loading a TIFF turns it upright and clears the tag
    turn, taken, values = UPRIGHTING.get(_orientation(image)), _time_taken(image), None
    if low_bytes is not None:
        values = np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes
    elif image.mode[0] in "IF":  # Pillow's own conversion would clip these to white.
        values = np.asarray(image)
    image = _opaque(image if values is None else _eight_bit(image, values, value_range))
    return Photo(image if turn is None else image.transpose(turn), taken, values)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata is no reason to lose the pixels
        return 1


def _time_taken(image: Image.Image) -> int:
    try:
        if not (exif := image.getexif()):
            return 0
        text = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        if text is None and ExifTags.Base.Software not in exif:  # or it is the time of an edit
            text = exif.get(ExifTags.Base.DateTime)
        moment = datetime(*map(int, re.findall(r"\d+", str(text))[:6]))  # type: ignore[arg-type]
    except Exception:  # absent or damaged
        return 0
    return int((moment - datetime.min).total_seconds())


def _eight_bit(image: Image.Image, values: np.ndarray, value_range: ValueRange) -> Image.Image:
    if not np.isfinite(values).all():
        raise ValueError("some of its values are not finite numbers")
    scaled = Image.fromarray(to_eight_bits(values, value_range))
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    elif (clear := image.info.get("transparency")) is not None:
        visible = np.atleast_3d(np.asarray(image) != clear).any(axis=2)
        scaled.putalpha(Image.fromarray(visible))
    return scaled


def _opaque(image: Image.Image) -> Image.Image:
    """Lay what is transparent over white; or over black, if the drawing itself is white."""
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image.convert("LA" if image.mode == "La" else "RGBA")
    flat = Image.new(mode, image.size, "white")
    flat.paste(layer, mask=layer)
    coverage = np.asarray(layer.getchannel("A")).mean() / 255
    if 0 < coverage < 1 and 255 - (255 - np.asarray(flat).mean()) / coverage > NEARLY_WHITE:
        flat = Image.new(mode, image.size, "black")
        flat.paste(layer, mask=layer)
    return flat
