"""Find out whether a network lets the images of a batch affect one another.

One image goes through the network twice, each time with different other images in its batch. The
weights are first moved off their initial values, because a layer that starts at zero would hide
whatever comes before it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from cifar_jax.devices.compiling import compiled
from cifar_jax.models import calling
from cifar_jax.models.layers import BatchNorm

IMAGES = 4
ROUNDING = 1e-5  # a smaller relative change may be rounding alone
NEGLIGIBLE = 1e-3  # A change below this share of the replaced images' change is ignored.


class BatchMixing(NamedTuple):
    """In which modes an image's logits depend on the other images in its batch."""

    in_inference: bool = False
    in_training: bool = False  # other than through BatchNorm, which sees every device's images


def probe_batch_mixing(module: nn.Module, image_shape: tuple[int, ...]) -> BatchMixing:
    """Run the network on made-up images of this shape, and say in which modes it mixes them."""
    rng = np.random.default_rng(0)
    images, others = rng.standard_normal((2, IMAGES, *image_shape), np.float32)
    others = 2 * others + rng.uniform(0.5, 1.5, (IMAGES, 1, 1, image_shape[2])).astype(np.float32)

    def initialize(images: Array) -> calling.Variables:
        return calling.initialize(module, jax.random.key(0), images)

    variables = jax.device_get(compiled(initialize, [images], once=True)(images))
    variables["params"] = jax.tree.map(functools.partial(_nudged, rng), variables["params"])
    run = compiled(functools.partial(_both_modes, module), [variables, images], once=True)
    inferred, trained, whole_batch = jax.device_get(run(variables, images))

    in_inference = in_training = False
    for watched in (0, IMAGES - 1):  # mixing may run one way only, as in a cumulative sum
        batch = others.copy()
        batch[watched] = images[watched]
        inferred_now, trained_now, whole_batch_now = jax.device_get(run(variables, batch))
        in_inference |= _has_moved(inferred, inferred_now, watched)
        in_training |= _has_moved(trained, trained_now, watched)
        same = jax.tree.map(np.array_equal, whole_batch, whole_batch_now)
        in_training |= not all(jax.tree.leaves(same))
    return BatchMixing(in_inference, in_training)


def _nudged(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """Add noise to a parameter. A vector only rises, so gates open and scales stay positive."""
    reach = 0.5 / math.sqrt(max(math.prod(array.shape[:-1]), 1))
    least = -reach if array.ndim > 1 else reach / 4
    return np.asarray(array + rng.uniform(least, reach, array.shape), array.dtype)


def _both_modes(module: nn.Module, variables: calling.Variables, images: Array) -> Any:
    """Return the logits outside training and in it, and training's buffers and sown loss."""
    with jax.default_matmul_precision("float32"):
        inferred = calling.infer(module, variables, images)
        with nn.intercept_methods(_skip_batch_norm):
            trained = calling.train(module, variables, images, jax.random.key(0))
    return inferred, trained.logits, (trained.buffers, trained.sown_loss)


def _skip_batch_norm(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    if context.method_name == "__call__" and isinstance(context.module, BatchNorm | nn.BatchNorm):
        return args[0] if args else kwargs["x"]
    return call(*args, **kwargs)


def _has_moved(before: np.ndarray, after: np.ndarray, watched: int) -> bool:
    changes = np.abs(after - before).max(axis=1)
    least = max(ROUNDING * np.abs(before[watched]).max(), NEGLIGIBLE * changes.max())
    return bool(changes[watched] > least)
