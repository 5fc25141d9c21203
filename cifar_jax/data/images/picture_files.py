"""Open a picture file by its content, in the formats and sizes that are safe to read."""

import importlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageFile

from cifar_jax.errors import InputError

MAX_PIXELS = 250_000_000

# Only these, commonest first. Of Pillow's other formats, EPS would run the file as a program.
FORMATS = ("Jpeg", "Png", "Bmp", "Gif", "WebP", "Tiff", "Ppm", "Avif", "Jpeg2K", "Heif")


class Unreadable(InputError):
    """A picture that cannot be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"cannot read {name}: {reason}")
        self.reason = reason


@contextmanager
def opened(picture: str | os.PathLike[str] | bytes) -> Iterator[ImageFile.ImageFile]:
    """The picture with only its header read. A failure inside the block is blamed on it."""
    with (
        blaming("the picture's bytes" if isinstance(picture, bytes) else str(picture)),
        io.BytesIO(picture) if isinstance(picture, bytes) else Path(picture).open("rb") as file,
    ):
        image = _identify(file)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"it has {image.width} x {image.height} pixels, and the limit is "
                f"{MAX_PIXELS // 10**6} million; shrink it"
            )
        if image.format == "PNG" and "transparency" in image.info:
            _rescale_clear_colour(image)
        yield image


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn any failure of the block into `Unreadable`, with this picture's name."""
    try:
        yield
    except (MemoryError, ImportError):  # no fault of the picture's
        raise
    except Exception as error:  # decoders raise a dozen kinds for damaged files
        raise Unreadable(name, getattr(error, "strerror", None) or str(error)) from error


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    # Not Image.open: it refuses a 200-megapixel photo, by a limit that is global to the process.
    head = file.read(16)
    if not head:
        raise ValueError("the file is empty")
    for name in FORMATS:
        reader, accepts = _plugin(name)
        if accepts(head) is True:
            file.seek(0)
            try:
                return reader(file, "")
            except SyntaxError as error:  # how a plugin says that the header is not its own
                if name != "Avif":  # which shares a signature with HEIF
                    raise ValueError(f"its header is damaged ({error})") from error
    raise ValueError("it is not a JPEG, PNG, BMP, GIF, WebP, TIFF, PPM, AVIF or HEIC picture")


def _rescale_clear_colour(png: ImageFile.ImageFile) -> None:
    """Pillow brings these depths to 8 bits, but not the one colour that is marked transparent."""
    depth, colour = png.tile[0].args, png.info["transparency"]
    if depth == "RGB;16B":
        png.info["transparency"] = tuple(value >> 8 for value in colour)
    elif depth in ("L;2", "L;4") and colour < 16:
        png.info["transparency"] = colour * (85 if depth == "L;2" else 17)


@cache
def _plugin(name: str) -> tuple[Any, Any]:
    """A format's reader, and its test of a file's first bytes. Imported when first needed."""
    if name == "Heif":
        from pillow_heif import HeifImageFile, is_supported

        return HeifImageFile, is_supported
    importlib.import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN["JPEG2000" if name == "Jpeg2K" else name.upper()]
