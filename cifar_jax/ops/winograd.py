"""A 3 x 3 convolution as few multiplications: Lavin and Gray, 2016, arXiv:1509.09308.

Along one axis, m outputs are Aᵀ[(G w) ⊙ (Bᵀ x)] for m + 2 inputs: m + 2 products, not 3m. Over
both axes and all channels, the ⊙ becomes one matrix product for each of the (m + 2)² points.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from cifar_jax.ops.passes import axis_taps, combine, one_pass, pad_axis, rounded

# Where the polynomials are evaluated, beside infinity, by tile size. These keep rounding low: with
# bfloat16 products a tile of 4 errs by 1% of the output's deviation. A tile of 5 needs float32.
POINTS = {
    2: (0, 1, -1),
    3: (0, 0.625, -0.875, 1.75),
    4: (0, 0.625, -0.625, 1.5, -1.5),
    5: (0, 1, -1, 2, -0.5, -2),
}


class Axis(NamedTuple):
    """One side of the map, cut into tiles of `tile` outputs."""

    length: int
    tile: int
    tiles: int
    into: np.ndarray  # Bᵀ
    kernel: np.ndarray  # G
    back: np.ndarray  # Aᵀ

    @property
    def points(self) -> int:
        return self.tile + 2

    @property
    def spare(self) -> int:
        return self.tile * self.tiles - self.length


@functools.cache
def _axis(length: int, largest_tile: int) -> Axis:
    tile = min(range(2, largest_tile + 1), key=lambda m: -(-length // m) * (m + 2))

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    into = np.linalg.inv(evaluation(tile + 2)).T
    return Axis(length, tile, -(-length // tile), into, evaluation(3), evaluation(tile).T)


@dataclass(frozen=True)
class Winograd:
    """A `convolution.Factoring` for 3 x 3 kernels, with a stride and a padding of 1."""

    height: int
    width: int
    dtype: DTypeLike

    @property
    def axes(self) -> tuple[Axis, Axis]:
        largest_tile = 4 if self.dtype == jnp.bfloat16 else 5
        return _axis(self.height, largest_tile), _axis(self.width, largest_tile)

    @property
    def groups(self) -> int:
        return self.axes[0].points * self.axes[1].points

    @property
    def rows_per_image(self) -> int:
        return self.axes[0].tiles * self.axes[1].tiles

    @property
    def _kernel_matrix(self) -> np.ndarray:
        return np.kron(*(side.kernel for side in self.axes))

    def kernel(self, kernel: Float[Array, "3 3 i o"]) -> Float[Array, "groups i o"]:
        def to_points(taps: Array) -> Array:
            return rounded(combine(self._kernel_matrix, jnp.unstack(taps), axis=0), self.dtype)

        return one_pass(to_points, kernel.reshape(9, *kernel.shape[2:]))

    def kernel_transposed(self, matrices: Float[Array, "groups i o"]) -> Float[Array, "3 3 i o"]:
        taps = self._kernel_matrix.T.astype(matrices.dtype) @ matrices.reshape(self.groups, -1)
        return taps.reshape(3, 3, *matrices.shape[1:])

    def spread(self, x: Float[Array, "b h w i"]) -> Float[Array, "groups rows i"]:
        rows, columns = self.axes
        x = jnp.pad(x, ((0, 0), (1, 1 + rows.spare), (1, 1 + columns.spare), (0, 0)))
        return self._to_points(x, rows.into, columns.into)

    def collect_transposed(self, y: Float[Array, "b h w o"]) -> Float[Array, "groups rows o"]:
        rows, columns = self.axes
        y = jnp.pad(y, ((0, 0), (0, rows.spare), (0, columns.spare), (0, 0)))
        return self._to_points(y, rows.back.T, columns.back.T)

    def collect(self, products: Float[Array, "groups rows o"]) -> Float[Array, "b h w o"]:
        return self._from_points(products, overlapping=False)

    def spread_transposed(self, products: Float[Array, "groups rows i"]) -> Float[Array, "b h w i"]:
        return self._from_points(products, overlapping=True)

    def _to_points(self, x: Array, down: np.ndarray, across: np.ndarray) -> Array:
        rows, columns = self.axes

        def along_height(x: Array) -> Array:  # to (image, tile, point, width, channel)
            return combine(down, axis_taps(x, 1, down.shape[1], rows.tile), axis=2)

        def along_width(x: Array) -> Array:  # to (point, point, image, tile, tile, channel)
            taps = axis_taps(x, 3, across.shape[1], columns.tile)
            points = combine(across, [jnp.moveaxis(tap, 2, 0) for tap in taps], axis=1)
            return rounded(points.reshape(self.groups, -1, x.shape[-1]), self.dtype)

        return one_pass(along_width, one_pass(along_height, x))

    def _from_points(self, products: Array, overlapping: bool) -> Array:
        rows, columns = self.axes
        channels = products.shape[-1]

        def undo(x: Array, point_axis: int, tile_axis: int, side: Axis) -> Array:
            parts, matrix = list(jnp.unstack(x, axis=point_axis)), side.back
            if overlapping:
                # A tile also read one pixel of each neighbour, for the points 0 and ∞ alone.
                parts += [
                    pad_axis(parts[-1], tile_axis, 1, -1),
                    pad_axis(parts[0], tile_axis, -1, 1),
                ]
                first, last = np.eye(side.tile)[[0, -1]]
                matrix = np.c_[side.into.T[1:-1], first * side.into[-1, -1], last * side.into[0, 0]]
            return combine(matrix, parts, axis=tile_axis + 1)

        x = products.reshape(rows.points, columns.points, -1, rows.tiles, columns.tiles, channels)
        x = one_pass(lambda x: undo(x, 1, 3, columns), x)
        x = x.reshape(rows.points, -1, rows.tiles, columns.tiles * columns.tile, channels)
        x = one_pass(lambda x: undo(x, 0, 1, rows), x)
        x = x.reshape(-1, rows.tiles * rows.tile, *x.shape[-2:])
        return x[:, : self.height, : self.width]
