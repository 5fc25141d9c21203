"""A convolution as matrix products, which XLA runs near a CPU's peak, and its gradient."""

import functools
import math
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from cifar_jax.ops.passes import as_bits, from_bits, one_pass, transposed

CHUNK_BYTES = 2_500_000  # of products; with their inputs, about what a core keeps in its caches
CHUNK_ROWS = 128  # with fewer, reading the kernel costs more than multiplying by it


class Factoring(Protocol):
    """A convolution written as `collect(spread(x) @ kernel(w))`.

    All three are linear, so the gradient needs only their transposes. The product is a stack of
    `groups` matrix products, whose operands have `dtype`.
    """

    @property
    def dtype(self) -> DTypeLike: ...
    @property
    def groups(self) -> int: ...
    @property
    def rows_per_image(self) -> int: ...
    def kernel(self, kernel: Array, /) -> Array: ...
    def kernel_transposed(self, matrices: Array, /) -> Array: ...
    def spread(self, x: Array, /) -> Array: ...
    def spread_transposed(self, products: Array, /) -> Array: ...
    def collect(self, products: Array, /) -> Array: ...
    def collect_transposed(self, y: Array, /) -> Array: ...


@functools.partial(jax.jit, static_argnames=("factoring", "chunked", "then"))
def convolve(
    x: Array, kernel: Array, factoring: Factoring, chunked: bool, then: Callable[[Array], Array]
) -> Array:
    """`then(convolution)`, where `then` treats each image alone and can share its chunks."""
    matrices = as_bits(factoring.kernel(lax.stop_gradient(kernel)))

    def apply(x: Array) -> Array:
        return then(_convolve(factoring, x, kernel, matrices))

    size = _chunk_size(len(x), factoring, matrices) if chunked else None
    if size is None or size == len(x):
        return apply(x)
    y = lax.map(apply, x.reshape(-1, size, *x.shape[1:]))
    return y.reshape(-1, *y.shape[2:])


def _chunk_size(batch: int, factoring: Factoring, matrices: Array) -> int:
    row_bytes = 4 * factoring.groups * max(matrices.shape[1:])
    ideal = max(CHUNK_BYTES / row_bytes, CHUNK_ROWS) / factoring.rows_per_image
    divisors = (size for size in range(1, batch + 1) if batch % size == 0)
    return min(divisors, key=lambda size: abs(math.log(size / ideal)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(factoring: Factoring, x: Array, kernel: Array, matrices: Array) -> Array:
    """`kernel` only receives the gradient: its `matrices` are made once for all chunks."""
    return _forward(factoring, x, kernel, matrices)[0]


def _forward(
    factoring: Factoring, x: Array, kernel: Array, matrices: Array
) -> tuple[Array, tuple[Array, Array]]:
    rows = factoring.spread(x)
    y = factoring.collect(_product("grk,gko->gro", rows, from_bits(matrices), x.dtype))
    # A product whose left side is transposed takes a slow path. So transpose the rows for the
    # kernel's gradient now, while they are in the cache.
    return y, (one_pass(jnp.ravel, transposed(rows)), matrices)


def _backward(
    factoring: Factoring, saved: tuple[Array, Array], dy: Array
) -> tuple[Array, Array, None]:
    columns, matrices = map(from_bits, saved)
    d_products = factoring.collect_transposed(dy)
    d_rows = _product("gro,gko->grk", d_products, matrices, dy.dtype)
    d_matrices = _product(
        "gkr,gro->gko", columns.reshape(*matrices.shape[:2], -1), d_products, dy.dtype
    )
    return factoring.spread_transposed(d_rows), factoring.kernel_transposed(d_matrices), None


_convolve.defvjp(_forward, _backward)


def _product(formula: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    """An einsum that sums in `dtype`, however narrow its operands."""
    return jnp.einsum(formula, left, right, preferred_element_type=dtype)
