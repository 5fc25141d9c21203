"""Random changes to one image. Each call of `draw()` gives a new uniform number in [0, 1)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Shaped

Image = Shaped[Array, "height width channels"]
Draw = Callable[[], Array]

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the weights of red, green and blue in grey
ERASED_AREA = (0.02, 0.33)  # the smallest and the largest share of the image
ERASED_ASPECT = 3.3  # An erased box's height over its width lies between this and its inverse.


def signed(draw: Draw) -> Array:
    """Draw a uniform number from -1 to 1."""
    return 2 * draw() - 1


def random_index(draw: Draw, limit: int | Array) -> Array:
    """Draw a whole number from 0 to `limit - 1`."""
    return jnp.minimum(draw() * limit, limit - 1).astype(jnp.int32)


def shift(image: Image, draw: Draw, max_shift: int, padding: str) -> Image:
    """Move the image by up to `max_shift` pixels: pad it, and crop at random to the old size."""
    mode = "reflect" if padding == "reflect" else "constant"
    padded = jnp.pad(image, ((max_shift, max_shift), (max_shift, max_shift), (0, 0)), mode)
    corner = (
        random_index(draw, 2 * max_shift + 1),
        random_index(draw, 2 * max_shift + 1),
        jnp.int32(0),
    )
    return lax.dynamic_slice(padded, corner, image.shape)


def zoom(image: Image, draw: Draw, largest: float) -> Image:
    """Crop up to the share `largest` off each side's length, and enlarge the rest to full size."""
    scale = jnp.full(2, 1 / (1 - largest * draw()))
    corner = jnp.stack([draw(), draw()]) * (scale - 1) * np.array(image.shape[:2], np.float32)
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), scale, -corner, "linear", False
    )


def grey(image: Image) -> Image:
    """Return the image's brightness, as a single channel."""
    return image if image.shape[-1] == 1 else (image * LUMA).sum(axis=-1, keepdims=True)


def blend(image: Image, base: Array | float, factor: Array) -> Image:
    """Interpolate from `base` at factor 0 to `image` at 1 and beyond, as Pillow's enhancers do."""
    return jnp.clip(base + factor * (image - base), 0, 255)


def jitter(
    image: Image, draw: Draw, brightness: float, contrast: float, saturation: float
) -> Image:
    """Scale the brightness, contrast and saturation, each by a factor of 1 ± up to its argument."""
    if brightness:
        image = blend(image, 0, 1 + brightness * signed(draw))
    if contrast:
        image = blend(image, grey(image).mean(), 1 + contrast * signed(draw))
    if saturation:
        image = blend(image, grey(image), 1 + saturation * signed(draw))
    return image


def box(
    shape: tuple[int, ...], top: Array, left: Array, height: Array | int, width: Array | int
) -> Bool[Array, "height width 1"]:
    """Return a mask that is true inside a rectangle.

    Compiled code cannot take a slice whose size is random, so a mask is used instead.
    """
    rows, columns = jnp.arange(shape[0])[:, None, None], jnp.arange(shape[1])[:, None]
    return (rows >= top) & (rows < top + height) & (columns >= left) & (columns < left + width)


def _blank(image: Image, draw: Draw, height: Array | int, width: Array | int) -> Image:
    """Set a randomly placed box to 0, which in a standardised image is the mean colour."""
    height, width = jnp.minimum(height, image.shape[0]), jnp.minimum(width, image.shape[1])
    top, left = (
        random_index(draw, image.shape[0] - height + 1),
        random_index(draw, image.shape[1] - width + 1),
    )
    return jnp.where(box(image.shape, top, left, height, width), 0, image)


def erase(image: Image, draw: Draw, probability: float) -> Image:
    """Sometimes blank a box of random shape (random erasing: Zhong et al., arXiv:1708.04896)."""
    smallest, largest = ERASED_AREA
    area = (smallest + (largest - smallest) * draw()) * image.shape[0] * image.shape[1]
    aspect = jnp.exp(math.log(ERASED_ASPECT) * signed(draw))
    height, width = (jnp.round(jnp.sqrt(area * a)).astype(jnp.int32) for a in (aspect, 1 / aspect))
    return jnp.where(draw() < probability, _blank(image, draw, height, width), image)


def cut_out(image: Image, draw: Draw, side: int) -> Image:
    """Blank a square at a random position (Cutout: DeVries and Taylor, arXiv:1708.04552)."""
    return _blank(image, draw, side, side)
