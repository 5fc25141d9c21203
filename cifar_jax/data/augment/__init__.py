"""Augmentation: the pipeline's last stage, written in JAX so that it compiles with the step.

Every random choice comes from the key and the image's place in the whole batch. So a device can
work on its own share, and the result is that of augmenting the whole batch before dividing it.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, UInt8

from cifar_jax import ops
from cifar_jax.config import AugmentConfig
from cifar_jax.data.augment import images as each
from cifar_jax.data.augment.mixing import mix
from cifar_jax.data.augment.rand_augment import randaugment

__all__ = ["alternating_flips", "augment", "mix", "preview"]

DRAWS = 64  # one draw for all of an image's choices compiles far sooner than one for each


def augment(
    images: UInt8[Array, "batch height width channels"],
    key: Array,
    options: AugmentConfig,
    statistics: Mapping[str, Any],
    flips: Bool[Array, "batch"] | None = None,
) -> Float[Array, "batch height width channels"]:
    """Standardised, augmented images. `flips` says which to mirror, in place of chance."""

    def one(image: Array, key: Array, flip: Array | None) -> Array:
        numbers = iter(jax.random.uniform(key, (DRAWS,), jnp.float32))
        draw = numbers.__next__
        if options.flip:
            image = jnp.where(draw() < 0.5 if flip is None else flip, image[:, ::-1], image)
        if options.crop:
            image = each.shift(image, draw, options.crop, options.crop_padding)
        image = image.astype(statistics["mean"].dtype)
        if options.zoom:
            image = each.zoom(image, draw, options.zoom)
        for _ in range(options.randaugment):
            image = randaugment(image, draw, options.randaugment_magnitude)
        image = each.jitter(image, draw, options.brightness, options.contrast, options.saturation)
        image = (image - statistics["mean"]) / statistics["std"]
        if options.offset or options.gain:
            image = (image + options.offset * each.signed(draw)) * (
                1 + options.gain * each.signed(draw)
            )
        if options.erasing:
            image = each.erase(image, draw, options.erasing)
        return each.cut_out(image, draw, options.cutout) if options.cutout else image

    return jax.vmap(one)(images, ops.image_keys(key, len(images)), flips)


def alternating_flips(key: Array, positions: Array, epoch: Array) -> Bool[Array, "batch"]:
    """A fixed random choice for each image, inverted every epoch: two epochs show both sides."""
    first = jax.vmap(lambda position: jax.random.bits(jax.random.fold_in(key, position)))(positions)
    return (first % 2 == 1) ^ (epoch % 2 == 1)


def preview(images: np.ndarray, options: AugmentConfig, seed: int) -> np.ndarray:
    """What training would see of these uint8 images, as uint8 images."""
    mean, deviation = np.float32(images.mean()), np.float32(max(images.std(), 1))

    @jax.jit
    def shown(images: Array) -> Array:
        image_key, mix_key = jax.random.split(jax.random.key(seed))
        images = augment(images, image_key, options, {"mean": mean, "std": deviation})
        images, _ = mix(images, jnp.zeros((len(images), 1)), mix_key, options.mixup, options.cutmix)
        return jnp.clip(jnp.round(images * deviation + mean), 0, 255).astype(jnp.uint8)

    return np.asarray(shown(images))
