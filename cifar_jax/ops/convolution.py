"""Convolution on a CPU, written as matrix products, which XLA runs at close to peak speed.

There are two ways to write it so: `Patches` works for any convolution, and `Winograd` needs fewer
multiplications for the usual 3 x 3 one. `choose_factoring` picks one, and `convolve` runs it and
defines its gradient.
"""

import functools
import math
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from cifar_jax.ops.passes import (
    Pair,
    as_bits,
    from_bits,
    one_pass,
    overlap_add,
    rounded,
    taps,
    transposed,
)
from cifar_jax.ops.pooling import tuned_max_pool
from cifar_jax.ops.winograd import Winograd

FEW_CHANNELS = 16  # With fewer input channels, Winograd's transforms cost more than they save.
SHORT_SUM = 32  # A product that sums fewer terms than this gains nothing from bfloat16.
CHUNK_BYTES = 2_500_000  # A chunk with this many bytes of products about fills a core's caches.
CHUNK_ROWS = 128  # With fewer rows, reading the kernel costs more than multiplying by it.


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


def choose_factoring(
    x: Array, kernel: Array, strides: Pair, padding: tuple[Pair, Pair], precision: str
) -> Factoring:
    """Return the faster way to compute this convolution, with the dtype of its products.

    The rule looks at shapes alone. Timing the candidates would make results differ between runs.
    """
    _, height, width, inputs = x.shape
    window = (kernel.shape[0], kernel.shape[1])
    gains = inputs * window[0] * window[1] >= SHORT_SUM
    half = precision == "bfloat16" or (precision == "auto" and gains)
    dtype = jnp.bfloat16 if half else x.dtype
    if (window, strides, padding) == ((3, 3), (1, 1), ((1, 1), (1, 1))) and inputs >= FEW_CHANNELS:
        return Winograd(height, width, dtype)
    return Patches(height, width, window, strides, padding, dtype)


@functools.partial(jax.jit, static_argnames=("factoring", "chunked", "pool"))
def convolve(x: Array, kernel: Array, factoring: Factoring, chunked: bool, pool: bool) -> Array:
    """Return the convolution of `x` with `kernel`, followed by a 2 x 2 max-pool if `pool` is set.

    With `chunked`, it takes a few images at a time, so that their products stay in the CPU's cache.
    """
    matrices = as_bits(factoring.kernel(lax.stop_gradient(kernel)))

    def apply(x: Array) -> Array:
        y = _convolve(factoring, x, kernel, matrices)
        return tuned_max_pool(y) if pool else y

    size = _chunk_size(len(x), factoring, matrices) if chunked else None
    if size is None or size == len(x):
        return apply(x)
    y = lax.map(apply, x.reshape(-1, size, *x.shape[1:]))
    return y.reshape(-1, *y.shape[2:])


def _chunk_size(batch: int, factoring: Factoring, matrices: Array) -> int:
    """Return the divisor of the batch size that comes closest to filling the cache."""
    row_bytes = 4 * factoring.groups * max(matrices.shape[1:])
    ideal = max(CHUNK_BYTES / row_bytes, CHUNK_ROWS) / factoring.rows_per_image
    divisors = (size for size in range(1, batch + 1) if batch % size == 0)
    return min(divisors, key=lambda size: abs(math.log(size / ideal)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(factoring: Factoring, x: Array, kernel: Array, matrices: Array) -> Array:
    """Convolve with `matrices`, which are made from `kernel` just once for all the chunks.

    `kernel` itself is an argument only so that it can receive the gradient.
    """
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


@dataclass(frozen=True)
class Patches:
    """The `Factoring` known as im2col: the patch that an output pixel reads is a matrix's row.

    It serves for strides, for few input channels, and for kernels that are not 3 x 3.
    """

    height: int
    width: int
    window: Pair
    strides: Pair
    padding: tuple[Pair, Pair]
    dtype: DTypeLike

    groups = 1

    @property
    def output_size(self) -> Pair:
        sides = zip((self.height, self.width), self.padding, self.window, self.strides, strict=True)
        height, width = ((side + sum(pad) - k) // stride + 1 for side, pad, k, stride in sides)
        return height, width

    @property
    def rows_per_image(self) -> int:
        return self.output_size[0] * self.output_size[1]

    def kernel(self, kernel: Float[Array, "kh kw i o"]) -> Float[Array, "1 patch o"]:
        return rounded(kernel.reshape(1, -1, kernel.shape[-1]), self.dtype)

    def kernel_transposed(self, matrix: Float[Array, "1 patch o"]) -> Float[Array, "kh kw i o"]:
        return matrix.reshape(*self.window, -1, matrix.shape[-1])

    def spread(self, x: Float[Array, "b h w i"]) -> Float[Array, "1 rows patch"]:
        padded = jnp.pad(as_bits(rounded(x, self.dtype)), ((0, 0), *self.padding, (0, 0)))

        def patches(x: Array) -> Array:
            rows = jnp.concatenate(taps(x, self.window, self.strides), axis=-1)
            return from_bits(rows.reshape(1, -1, rows.shape[-1]))

        return one_pass(patches, padded)

    def spread_transposed(self, patches: Float[Array, "1 rows patch"]) -> Float[Array, "b h w i"]:
        channels = patches.shape[2] // (self.window[0] * self.window[1])
        x = patches.reshape(-1, *self.output_size, *self.window, channels)
        x = overlap_add(x.swapaxes(2, 3), 3, self.strides[1], self.padding[1][0], self.width)
        return overlap_add(x, 1, self.strides[0], self.padding[0][0], self.height)

    def collect(self, products: Float[Array, "1 rows o"]) -> Float[Array, "b h w o"]:
        return products.reshape(-1, *self.output_size, products.shape[-1])

    def collect_transposed(self, y: Float[Array, "b h w o"]) -> Float[Array, "1 rows o"]:
        return rounded(y.reshape(1, -1, y.shape[-1]), self.dtype)
