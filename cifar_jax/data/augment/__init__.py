"""Augmentation of a batch. It is written in JAX, so that it compiles into the training step.

Every random choice follows from the key and the image's position in the whole batch. So each device
can augment its own share, and the result is the same on any number of devices.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, UInt8

from cifar_jax import ops
from cifar_jax.config import AugmentConfig
from cifar_jax.data.augment import images as per_image
from cifar_jax.data.augment.rand_augment import randaugment

Images = Float[Array, "batch height width channels"]
Targets = Float[Array, "batch classes"]

# Each image's random numbers are drawn at once, which compiles far faster than one at a time.
DRAWS = 64


def augment(
    images: UInt8[Array, "batch height width channels"],
    key: Array,
    options: AugmentConfig,
    statistics: Mapping[str, Any],
    flips: Bool[Array, "batch"] | None = None,
) -> Images:
    """Apply the random changes that `options` asks for, and standardise the images.

    `statistics` holds the `mean` and `std` to standardise by. If `flips` is given, it says which
    images to mirror; otherwise that is random too.
    """

    def augment_one(image: Array, key: Array, flip: Array | None) -> Array:
        numbers = iter(jax.random.uniform(key, (DRAWS,), jnp.float32))
        draw = numbers.__next__
        if options.flip:
            image = jnp.where(draw() < 0.5 if flip is None else flip, image[:, ::-1], image)
        if options.crop:
            image = per_image.shift(image, draw, options.crop, options.crop_padding)
        image = image.astype(statistics["mean"].dtype)
        if options.zoom:
            image = per_image.zoom(image, draw, options.zoom)
        for _ in range(options.randaugment):
            image = randaugment(image, draw, options.randaugment_magnitude)
        image = per_image.jitter(
            image, draw, options.brightness, options.contrast, options.saturation
        )
        image = (image - statistics["mean"]) / statistics["std"]
        if options.offset or options.gain:
            image = image + options.offset * per_image.signed(draw)
            image = image * (1 + options.gain * per_image.signed(draw))
        if options.erasing:
            image = per_image.erase(image, draw, options.erasing)
        return per_image.cut_out(image, draw, options.cutout) if options.cutout else image

    # `vmap` turns the function of one image into a function of the batch.
    return jax.vmap(augment_one)(images, ops.image_keys(key, len(images)), flips)


def alternating_flips(key: Array, positions: Array, epoch: Array) -> Bool[Array, "batch"]:
    """Choose which images to mirror, so that two epochs in a row show each image both ways.

    Each image has a fixed random choice, which is inverted in every other epoch.
    """
    first = jax.vmap(lambda position: jax.random.bits(jax.random.fold_in(key, position)))(positions)
    return (first % 2 == 1) ^ (epoch % 2 == 1)


def mix(
    images: Images, targets: Targets, key: Array, mixup: float, cutmix: float
) -> tuple[Images, Targets]:
    """Mix each image and its target with a partner's, by Mixup or CutMix.

    Mixup (Zhang et al., 2018, arXiv:1710.09412) takes a weighted mean of the two images. CutMix
    (Yun et al., 2019, arXiv:1905.04899) pastes in a box from the partner. `mixup` and `cutmix` are
    each method's alpha: the partner's share is drawn from Beta(alpha, alpha). If both are above 0,
    each batch uses one of the two at random.
    """
    if not (mixup or cutmix):
        return images, targets
    share_key, choice_key = jax.random.split(key)
    choice, row, column = jax.random.uniform(choice_key, (3,), jnp.float32)
    cutting = choice < 0.5 if mixup and cutmix else bool(cutmix)
    alpha = jnp.where(cutting, cutmix, mixup)
    share = jax.random.beta(share_key, alpha, alpha, dtype=jnp.float32)

    full_height, full_width = images.shape[1:3]
    height, width = (jnp.round(side * jnp.sqrt(share)) for side in (full_height, full_width))
    top, left = (
        jnp.floor(row * full_height - height / 2),
        jnp.floor(column * full_width - width / 2),
    )
    partner_weight = jnp.where(
        cutting, per_image.box(images.shape[1:], top, left, height, width), share
    )
    images = images + partner_weight * (_partners(images) - images)
    # The border may have clipped the box, so the targets use its true area and not `share`.
    return images, targets + partner_weight.mean() * (_partners(targets) - targets)


def _partners(x: Array) -> Array:
    """Reverse the whole batch, across all devices, which pairs the first image with the last."""
    if axis_name := ops.current().axis_name:
        count = lax.axis_size(axis_name)
        x = lax.ppermute(x, axis_name, [(device, count - 1 - device) for device in range(count)])
    return x[::-1]


def preview(images: np.ndarray, options: AugmentConfig, seed: int) -> np.ndarray:
    """Augment and mix uint8 images as training would, and return them as uint8 for display."""
    mean, deviation = np.float32(images.mean()), np.float32(max(images.std(), 1))

    @jax.jit
    def shown(images: Array) -> Array:
        image_key, mix_key = jax.random.split(jax.random.key(seed))
        images = augment(images, image_key, options, {"mean": mean, "std": deviation})
        images, _ = mix(images, jnp.zeros((len(images), 1)), mix_key, options.mixup, options.cutmix)
        return jnp.clip(jnp.round(images * deviation + mean), 0, 255).astype(jnp.uint8)

    return np.asarray(shown(images))


def resized(images: Array, size: tuple[int, int]) -> Array:
    """Resize a batch bilinearly, as `jax.image.resize` does without antialiasing.

    That function multiplies by a matrix for each axis, and a CPU must transpose the images for it.
    """
    for axis, new in enumerate(size, 1):
        old = images.shape[axis]
        if new != old:
            places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
            low, high = (
                images.take(edge(places).astype(int), axis, mode="clip")
                for edge in (np.floor, np.ceil)
            )
            shares = (places % 1).reshape(-1, *[1] * (3 - axis)).astype(images.dtype)
            images = low + shares * (high - low)
    return images
