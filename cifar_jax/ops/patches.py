"""Any convolution as one matrix product: each output pixel's patch is a row."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from cifar_jax.ops.passes import as_bits, from_bits, one_pass, rounded
from cifar_jax.ops.windows import Pair, overlap_add, taps


@dataclass(frozen=True)
class Patches:
    """For strides, few input channels and other kernel sizes. See `products.Factoring`."""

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
