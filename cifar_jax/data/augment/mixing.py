"""Mixup (Zhang et al., 2018, arXiv:1710.09412) and CutMix (Yun et al., 2019, arXiv:1905.04899)."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from cifar_jax import ops
from cifar_jax.data.augment.images import box

Images = Float[Array, "batch height width channels"]
Targets = Float[Array, "batch classes"]


def mix(
    images: Images, targets: Targets, key: Array, mixup: float, cutmix: float
) -> tuple[Images, Targets]:
    """Blend each image and its target with those at the opposite end of the whole batch."""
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
    theirs = jnp.where(cutting, box(images.shape[1:], top, left, height, width), share)
    images = images + theirs * (_partners(images) - images)
    # The mean, not the share drawn: the border may have clipped the box.
    return images, targets + theirs.mean() * (_partners(targets) - targets)


def _partners(x: Array) -> Array:
    if axis_name := ops.current().axis_name:
        count = lax.axis_size(axis_name)
        x = lax.ppermute(x, axis_name, [(device, count - 1 - device) for device in range(count)])
    return x[::-1]
