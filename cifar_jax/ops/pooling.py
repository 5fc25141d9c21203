"""Max-pooling. XLA's gradient for it is a scalar loop on a CPU, so the 2 x 2 case has its own."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from cifar_jax.ops.context import by_platform
from cifar_jax.ops.passes import one_pass


def max_pool(
    x: Float[Array, "batch height width channels"],
    window: int = 2,
    stride: int = 2,
    padding: int = 0,
) -> Float[Array, "batch new_height new_width channels"]:
    """As in PyTorch: a last odd row or column is dropped, and the first of equal values wins."""
    reference = functools.partial(reference_max_pool, window=window, stride=stride, padding=padding)
    tuned = halve if (window, stride, padding) == (2, 2, 0) else reference
    return by_platform(x, cpu=tuned, default=reference)


def reference_max_pool(x: Array, window: int = 2, stride: int = 2, padding: int = 0) -> Array:
    pads = ((0, 0), (padding, padding), (padding, padding), (0, 0))
    lowest = np.array(-np.inf, x.dtype)
    return lax.reduce_window(
        x, lowest, lax.max, (1, window, window, 1), (1, stride, stride, 1), pads
    )


def halve(x: Array) -> Array:
    """The 2 x 2 max-pool. For the gradient it keeps one byte an output: which corner won."""
    return _halve(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2])


@jax.custom_vjp
def _halve(x: Array) -> Array:
    return _forward(x)[0]


def _forward(x: Array) -> tuple[Array, Array]:
    a, b, c, d = (lax.slice(x, (0, i, j, 0), x.shape, (1, 2, 2, 1)) for i in (0, 1) for j in (0, 1))
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), winner.astype(jnp.int8)


def _backward(winner: Array, dy: Array) -> tuple[Array]:
    batch, height, width, channels = dy.shape
    corners = np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    dx = one_pass(
        lambda dy: jnp.where(winner[:, :, None, :, None] == corners, dy[:, :, None, :, None], 0), dy
    )
    return (dx.reshape(batch, 2 * height, 2 * width, channels),)


_halve.defvjp(_forward, _backward)
