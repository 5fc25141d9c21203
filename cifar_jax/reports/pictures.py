"""uint8 arrays as pictures: thumbnails, heat-map overlays, captioned sheets and data URIs."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cifar_jax.console import printable

THUMBNAIL_SIDE = 96
HEAT_COLOURS = np.array([(15, 10, 60), (120, 30, 130), (235, 80, 50), (255, 235, 90)])


def to_picture(image: np.ndarray) -> Image.Image:
    """An array of one or three channels as an RGB picture."""
    return Image.fromarray(image if image.shape[-1] == 3 else image[..., 0]).convert("RGB")


def fitted(image: np.ndarray, side: int) -> Image.Image:
    """The picture with its longer side at `side`. Enlarging keeps the pixels sharp."""
    picture = to_picture(image)
    scale = side / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX)


def thumbnail(image: np.ndarray) -> np.ndarray:
    """RGB, and shrunk if it is large."""
    return np.asarray(fitted(image, min(THUMBNAIL_SIDE, max(image.shape[:2]))))


def overlay(image: np.ndarray, heat: np.ndarray, side: int) -> np.ndarray:
    """A map from 0 to 1, of any size, in colour over the picture in grey."""
    grey = fitted(image, side).convert("L")
    smooth = Image.fromarray(heat.astype(np.float32)).resize(grey.size, Image.Resampling.BILINEAR)
    stops = np.linspace(0, 1, len(HEAT_COLOURS))
    colour = np.dstack([np.interp(np.asarray(smooth), stops, band) for band in HEAT_COLOURS.T])
    return (0.6 * colour + 0.4 * np.asarray(grey)[..., None]).astype(np.uint8)


def data_uri(image: np.ndarray) -> str:
    """JPEG with colour at full resolution, or PNG where the picture is so small that it wins."""
    kind = "png" if image.shape[0] * image.shape[1] <= 400 else "jpeg"
    content = io.BytesIO()
    to_picture(image).save(content, kind, quality=90, subsampling=0, optimize=True)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def sheet(tiles: Sequence[tuple[np.ndarray, str]], columns: int, side: int = 96) -> bytes:
    """A PNG of pictures in a grid, each with a line of text beneath."""
    gap, line = 8, 20
    across, down = side + gap, side + line + gap
    size = min(columns, len(tiles)) * across + gap, math.ceil(len(tiles) / columns) * down + gap
    page = Image.new("RGB", size, "white")
    font = ImageFont.load_default(13)
    for place, (image, caption) in enumerate(tiles):
        picture = fitted(image, side)
        tile = Image.new("RGB", (side, side + line), "white")  # which crops a long caption
        tile.paste(picture, (0, side - picture.height))
        ImageDraw.Draw(tile).text((0, side + 3), printable(caption), "black", font)
        page.paste(tile, (gap + place % columns * across, gap + place // columns * down))
    content = io.BytesIO()
    page.save(content, "png", compress_level=3)
    return content.getvalue()
