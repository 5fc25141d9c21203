"""Max-pooling on a CPU, where XLA's own gradient for it is a slow scalar loop."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cifar_jax.ops.passes import Pair, one_pass, overlap_add, taps


def tuned_max_pool(x: Array, window: int = 2, stride: int = 2, padding: int = 0) -> Array:
    """Return what `ops.max_pool` does.

    For the gradient it keeps one byte for each output, which says where in the window the largest
    value was.
    """
    return _pool(x.shape[1:3], window, stride, padding, x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2, 3))
def _pool(size: Pair, window: int, stride: int, padding: int, x: Array) -> Array:
    return _forward(size, window, stride, padding, x)[0]


def _forward(size: Pair, window: int, stride: int, padding: int, x: Array) -> tuple[Array, Array]:
    def largest(x: Array) -> tuple[Array, Array]:
        best, *others = taps(x, (window, window), (stride, stride))
        winner = jnp.zeros(best.shape, np.min_scalar_type(window**2))
        for number, tap in enumerate(others, 1):
            winner, best = jnp.where(tap > best, number, winner), jnp.maximum(best, tap)
        return best, winner

    if not padding:
        return largest(x)
    x = jnp.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)), constant_values=-np.inf)
    return one_pass(lambda x: largest(x)[0], x), one_pass(lambda x: largest(x)[1], x)


def _backward(
    size: Pair, window: int, stride: int, padding: int, winner: Array, dy: Array
) -> tuple[Array]:
    numbers = np.arange(window**2, dtype=winner.dtype).reshape(window, 1, window, 1)

    def to_winners(dy: Array) -> Array:  # (image, place, tap, place, tap, channel)
        return jnp.where(winner[:, :, None, :, None] == numbers, dy[:, :, None, :, None], 0)

    dx = one_pass(to_winners, dy)
    # What no window read, such as a last odd row, gets zeros.
    read = [
        min(side, (n - 1) * stride + window - padding)
        for side, n in zip(size, dy.shape[1:3], strict=True)
    ]
    dx = overlap_add(overlap_add(dx, 3, stride, padding, read[1]), 1, stride, padding, read[0])
    return (jnp.pad(dx, ((0, 0), (0, size[0] - read[0]), (0, size[1] - read[1]), (0, 0))),)


_pool.defvjp(_forward, _backward)
