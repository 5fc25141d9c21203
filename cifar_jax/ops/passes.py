"""Element-wise passes, shaped so that XLA's CPU compiler makes one vectorised loop of each."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike


def one_pass(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with `x` and the result both written to memory.

    Left alone, XLA fuses consecutive passes and recomputes the first for each read by the second,
    which is ten times slower. It drops optimisation barriers before it fuses, but not calls.
    """
    return set_xla_metadata(jax.jit(function)(x), inlineable="false")


def combine(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Every row of `matrix` applied to the parts, stacked along a new axis."""
    shape = [1] * (parts[0].ndim + 1)
    shape[axis] = len(matrix)
    terms = [
        lax.expand_dims(part, [axis]) * column.astype(part.dtype).reshape(shape)
        for column, part in zip(matrix.T, parts, strict=True)
    ]
    return sum(terms[1:], terms[0])


def pad_axis(x: Array, axis: int, before: int, after: int) -> Array:
    """Add zeros, or with a negative count cut entries away."""
    widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, np.zeros((), x.dtype), widths)


def transposed(stack: Array) -> Array:
    """The bits of each matrix of a stack, transposed.

    Within a pass XLA transposes with a scalar loop. A transposition that is a pass of its own only
    relabels the layout, and the copy that XLA then adds to restore it is vectorised.
    """
    return one_pass(lambda x: x.swapaxes(1, 2), one_pass(as_bits, stack))


def rounded(x: Array, dtype: DTypeLike) -> Array:
    """`x.astype(dtype)`. To bfloat16 it skips XLA's care over ties, which doubles a pass's time."""
    if dtype != jnp.bfloat16 or x.dtype != jnp.float32:
        return x.astype(dtype)
    bits = lax.bitcast_convert_type(x, jnp.uint32) + 0x8000
    return lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)


def as_bits(x: Array) -> Array:
    """For moving values about: on a CPU, XLA widens bfloat16 to float32 even to copy it."""
    return lax.bitcast_convert_type(x, jnp.uint16) if x.dtype == jnp.bfloat16 else x


def from_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.bfloat16) if x.dtype == jnp.uint16 else x
