"""The building blocks of the CPU's convolution and pooling: passes, and sliding windows.

A pass reads an array once and writes a new one. Those here are shaped so that XLA's CPU compiler
makes one vectorised loop of each. A tap is one position within a sliding window; what all the
windows read at one tap is a strided slice of the array.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike

Pair = tuple[int, int]


def one_pass(function: Callable[[Array], Array], x: Array) -> Array:
    """Return `function(x)`, with `x` and the result both written to memory.

    Left alone, XLA fuses consecutive passes and recomputes the first for each read by the second,
    which is ten times slower. It drops optimisation barriers before it fuses, but not calls.
    """
    return set_xla_metadata(jax.jit(function)(x), inlineable="false")


def combine(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Return a weighted sum of the parts for each row of `matrix`, stacked along a new axis."""
    shape = [1] * (parts[0].ndim + 1)
    shape[axis] = len(matrix)
    terms = [
        lax.expand_dims(part, [axis]) * column.astype(part.dtype).reshape(shape)
        for column, part in zip(matrix.T, parts, strict=True)
    ]
    return sum(terms[1:], terms[0])


def pad_axis(x: Array, axis: int, before: int, after: int) -> Array:
    """Add zeros at the ends of one axis. A negative count cuts entries away instead."""
    widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, np.zeros((), x.dtype), widths)


def transposed(stack: Array) -> Array:
    """Transpose each matrix of a stack, and return the result as `as_bits` does.

    Within a pass XLA transposes with a scalar loop. A transposition that is a pass of its own only
    relabels the layout, and the copy that XLA then adds to restore it is vectorised.
    """
    return one_pass(lambda x: x.swapaxes(1, 2), one_pass(as_bits, stack))


def rounded(x: Array, dtype: DTypeLike) -> Array:
    """Return `x.astype(dtype)`, but round ties in bfloat16 away from 0, which is twice as fast."""
    if dtype != jnp.bfloat16 or x.dtype != jnp.float32:
        return x.astype(dtype)
    bits = lax.bitcast_convert_type(x, jnp.uint32) + 0x8000
    return lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)


def as_bits(x: Array) -> Array:
    """View bfloat16 as uint16. On a CPU, XLA would widen it to float32 even to copy it."""
    return lax.bitcast_convert_type(x, jnp.uint16) if x.dtype == jnp.bfloat16 else x


def from_bits(x: Array) -> Array:
    """Undo `as_bits`."""
    return lax.bitcast_convert_type(x, jnp.bfloat16) if x.dtype == jnp.uint16 else x


def axis_taps(x: Array, axis: int, window: int, stride: int) -> list[Array]:
    """Slide a window along one axis. For each tap, return what all the windows read there."""
    span = (x.shape[axis] - window) // stride * stride + 1
    return [lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(window)]


def taps(x: Array, window: Pair, strides: Pair) -> list[Array]:
    """Return the taps of a window that slides over height and width, row by row."""
    rows = axis_taps(x, 1, window[0], strides[0])
    return [tap for row in rows for tap in axis_taps(row, 2, window[1], strides[1])]


def overlap_add(x: Array, axis: int, stride: int, padding: int, length: int) -> Array:
    """Add each window's values back onto the pixels that it read: the gradient of `axis_taps`.

    `axis` counts the windows, and the next axis their taps. The two become one of `length` pixels.
    """
    places, window = x.shape[axis : axis + 2]
    cells = -(-(padding + length) // stride)  # A window starts at each cell of `stride` pixels.

    def add(x: Array) -> Array:
        x = pad_axis(x, axis + 1, 0, -window % stride)
        terms = []
        for k, tap in enumerate(range(0, min(window, cells * stride), stride)):
            cell = lax.slice_in_dim(x, tap, tap + stride, axis=axis + 1)
            terms.append(pad_axis(cell, axis, k, cells - places - k))
        return sum(terms[1:], terms[0])

    pixels = x if (window, places) == (stride, cells) else one_pass(add, x)
    pixels = pixels.reshape(*x.shape[:axis], cells * stride, *x.shape[axis + 2 :])
    return lax.slice_in_dim(pixels, padding, padding + length, axis=axis)
