"""Random changes to one image. `draw()` gives a fresh uniform number in [0, 1)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Shaped

Image = Shaped[Array, "height width channels"]
Draw = Callable[[], Array]

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ERASED_AREA = (0.02, 0.33)
ERASED_ASPECT = 3.3  # and its inverse


def signed(draw: Draw) -> Array:
    return 2 * draw() - 1


def below(draw: Draw, limit: int | Array) -> Array:
    return jnp.minimum(draw() * limit, limit - 1).astype(jnp.int32)


def shift(image: Image, draw: Draw, reach: int, padding: str) -> Image:
    """Pad, then crop at random to the old size."""
    mode = "reflect" if padding == "reflect" else "constant"
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode)
    corner = (below(draw, 2 * reach + 1), below(draw, 2 * reach + 1), jnp.int32(0))
    return lax.dynamic_slice(padded, corner, image.shape)


def zoom(image: Image, draw: Draw, most: float) -> Image:
    """Enlarge a random part to the full size."""
    scale = jnp.full(2, 1 / (1 - most * draw()))
    corner = jnp.stack([draw(), draw()]) * (scale - 1) * np.array(image.shape[:2], np.float32)
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), scale, -corner, "linear", False
    )


def grey(image: Image) -> Image:
    return image if image.shape[-1] == 1 else (image * LUMA).sum(axis=-1, keepdims=True)


def blend(image: Image, base: Array | float, factor: Array) -> Image:
    """`base` at factor 0 and `image` at 1, as in Pillow's ImageEnhance."""
    return jnp.clip(base + factor * (image - base), 0, 255)


def jitter(
    image: Image, draw: Draw, brightness: float, contrast: float, saturation: float
) -> Image:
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
    rows, columns = jnp.arange(shape[0])[:, None, None], jnp.arange(shape[1])[:, None]
    return (rows >= top) & (rows < top + height) & (columns >= left) & (columns < left + width)


def _blank(image: Image, draw: Draw, height: Array | int, width: Array | int) -> Image:
    """A box somewhere wholly inside the image is set to 0: after standardising, the mean."""
    height, width = jnp.minimum(height, image.shape[0]), jnp.minimum(width, image.shape[1])
    top, left = below(draw, image.shape[0] - height + 1), below(draw, image.shape[1] - width + 1)
    return jnp.where(box(image.shape, top, left, height, width), 0, image)


def erase(image: Image, draw: Draw, probability: float) -> Image:
    """Random erasing: Zhong et al., 2020, arXiv:1708.04896."""
    least, most = ERASED_AREA
    area = (least + (most - least) * draw()) * image.shape[0] * image.shape[1]
    aspect = jnp.exp(math.log(ERASED_ASPECT) * signed(draw))
    height, width = (jnp.round(jnp.sqrt(area * a)).astype(jnp.int32) for a in (aspect, 1 / aspect))
    return jnp.where(draw() < probability, _blank(image, draw, height, width), image)


def cut_out(image: Image, draw: Draw, side: int) -> Image:
    """Cutout: DeVries and Taylor, 2017, arXiv:1708.04552."""
    return _blank(image, draw, side, side)
