"""Pictures with more than 8 bits a value, as from microscopes, scanners and thermal cameras.

Such a file rarely uses all of its range: a 12-bit sensor writes 0 to 4,095 into 16 bits. Scaling
each picture by itself would erase differences of brightness, which may be what tells the classes
apart. So one `ValueRange` is chosen for the whole training set, and saved with the model.
"""

import math
import re
import sys

import numpy as np
from PIL import Image

# The value that becomes black, and the first that is too bright to tell from white. None stands
# for the whole range of the file's type: 0 to 65,535, or 0 to 1 for floating-point numbers.
ValueRange = tuple[float, float] | None

OUTLIERS = 0.01  # This share of the pictures may be clipped, so that a stuck pixel decides nothing.
OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def choose_range(extremes: np.ndarray) -> ValueRange:
    """The range for pictures with these (lowest, highest) values; NaN marks an 8-bit picture.

    Where the values start near 0 it ends at a power of two, which a few more pictures rarely move.
    """
    deep = extremes[~np.isnan(extremes[:, 0])]
    if not len(deep):
        return None
    low = float(np.quantile(deep[:, 0], OUTLIERS, method="lower"))
    high = float(np.quantile(deep[:, 1], 1 - OUTLIERS, method="higher"))
    if not 0 <= low <= high / 2 and low < high:
        return low, low + (high - low) * 256 / 255
    if high <= 1 and (deep % 1).any():
        return None if high > 0.5 else (0.0, 2.0 ** math.ceil(math.log2(high)))
    top = 2.0 ** max(math.ceil(math.log2(max(high, 0) + 1)), 8)
    return None if top == 2**16 else (0.0, top)


def to_eight_bits(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """The values as uint8. Those outside the range become black or white."""
    if value_range is None and values.dtype.kind == "f":
        return np.rint(values.clip(0, 1) * 255).astype(np.uint8)
    low, high = value_range or (0, 2**16)
    return ((values - np.float32(low)) * (256 / (high - low))).clip(0, 255).astype(np.uint8)


def is_deep_colour(image: Image.Image) -> bool:
    """Whether this file, not yet loaded, has 16-bit colours, of which Pillow keeps the top byte."""
    tiles = getattr(image, "tile", ())
    return bool(tiles and re.fullmatch("RGB[AX]?;16[BLN]", _layout(tiles[0].args)))


def select_low_bytes(image: Image.Image) -> None:
    """Make a deep colour file load each value's low byte, by naming the other byte order."""

    def swapped(args: object) -> object:
        layout = _layout(args)[:-1] + OTHER_BYTE[_layout(args)[-1]]
        return (layout, *args[1:]) if isinstance(args, tuple) else layout

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]  # type: ignore[attr-defined]


def _layout(args: object) -> str:
    """Pillow's name for how a file's bytes are arranged, such as `RGB;16B`."""
    return str(args[0] if isinstance(args, tuple) and args else args)
