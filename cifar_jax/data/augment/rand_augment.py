"""RandAugment: Cubuk et al., 2020, arXiv:1909.13719. Pixels run from 0 to 255.

Each image draws its own operation. Under `jax.vmap` the images cannot take different branches, so
every operation is computed and one result is selected. The five geometric operations share a single
warp, with different matrices.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from cifar_jax.data.augment.images import Draw, Image, blend, grey, random_index

MAX_MAGNITUDE = 30


def randaugment(image: Image, draw: Draw, magnitude: int) -> Image:
    """Apply one of 14 operations, chosen at random, at a `magnitude` from 0 to 30."""
    strength = magnitude / MAX_MAGNITUDE
    level = jnp.where(draw() < 0.5, strength, -strength)
    factor = 1 + 0.9 * level
    recoloured = [
        image,
        blend(image, 0, factor),
        blend(image, grey(image), factor),
        blend(image, grey(image).mean(), factor),
        blend(image, smoothed(image), factor),
        posterized(image, bits=8 - round(4 * strength)),
        jnp.where(image >= 255 * (1 - strength), 255 - image, image),
        stretched(image),
        equalized(image),
    ]
    height, width, _ = image.shape
    cos, sin = (f(math.radians(30) * level) for f in (jnp.cos, jnp.sin))
    # A rotation, two shears and two translations.
    warps = jnp.array(
        [
            [[cos, -sin, 0], [sin, cos, 0]],
            [[1, 0.3 * level, 0], [0, 1, 0]],
            [[1, 0, 0], [0.3 * level, 1, 0]],
            [[1, 0, 0.45 * level * height], [0, 1, 0]],
            [[1, 0, 0], [0, 1, 0.45 * level * width]],
        ]
    )
    choice = random_index(draw, len(recoloured) + len(warps))
    moved = warped(image, warps[jnp.maximum(choice - len(recoloured), 0)])
    return lax.select_n(jnp.minimum(choice, len(recoloured)), *recoloured, moved)


def warped(image: Image, matrix: Array) -> Image:
    """Apply a 2 x 3 affine matrix about the image's centre, with nearest-neighbour sampling."""
    height, width, _ = image.shape
    centre = ((height - 1) / 2, (width - 1) / 2)
    y, x = jnp.arange(height)[:, None] - centre[0], jnp.arange(width) - centre[1]
    rows, columns = (
        jnp.round(line[0] * y + line[1] * x + line[2] + middle).astype(jnp.int32)
        for line, middle in zip(matrix, centre, strict=True)
    )
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return jnp.where(inside[..., None], image[rows, columns], 0)


def smoothed(image: Image) -> Image:
    """Pillow's SMOOTH filter, which leaves the border alone."""
    height, width, _ = image.shape
    if min(height, width) < 3:
        return image
    around = sum(image[i : height - 2 + i, j : width - 2 + j] for i in range(3) for j in range(3))
    return image.at[1:-1, 1:-1].set((around + 4 * image[1:-1, 1:-1]) / 13)


def posterized(image: Image, bits: int) -> Image:
    """Keep only the highest `bits` bits of each value."""
    return jnp.floor(image / 2 ** (8 - bits)) * 2 ** (8 - bits)


def stretched(image: Image) -> Image:
    """Autocontrast: each channel's range becomes 0 to 255."""
    low, high = image.min(axis=(0, 1)), image.max(axis=(0, 1))
    return jnp.where(high > low, (image - low) * 255 / jnp.maximum(high - low, 1e-6), image)


def equalized(image: Image) -> Image:
    """Flatten each channel's histogram, by Pillow's rule."""
    values, channel = jnp.round(image).astype(jnp.int32), jnp.arange(image.shape[-1])
    counts = jnp.zeros((256, len(channel)), jnp.int32).at[values, channel].add(1)
    step = (counts.sum(axis=0) - counts[values.max(axis=(0, 1)), channel]) // 255
    table = (jnp.cumsum(counts, axis=0) - counts + step // 2) // jnp.maximum(step, 1)
    return jnp.where(step > 0, jnp.minimum(table, 255)[values, channel].astype(image.dtype), image)
