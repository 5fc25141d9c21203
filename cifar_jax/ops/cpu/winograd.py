"""A 3 x 3 convolution as few multiplications: Lavin and Gray, 2016, arXiv:1509.09308.

Along one axis, a tile of m outputs is Aᵀ[(G w) ⊙ (Bᵀ x)] for m + 2 inputs: m + 2 products, not 3m.
Over both axes and all channels, the ⊙ becomes one matrix product for each of the (m + 2)² points.
"""

from typing import NamedTuple

import numpy as np

# Where the polynomials are evaluated, beside infinity, by tile size. These keep rounding low: with
# bfloat16 products a tile of 4 errs by 1% of the output's deviation. Larger ones need float32.
POINTS = {
    2: (0, 1, -1),
    3: (0, 0.625, -0.875, 1.75),
    4: (0, 0.625, -0.625, 1.5, -1.5),
    5: (0, 1, -1, 2, -0.5, -2),
    6: (0, 1, -1, 2, -2, 0.5, -0.5),
}
INPUT, OUTPUT, KERNEL, OUTPUT_GRADIENT, KERNEL_GRADIENT = range(5)  # the fields of `Transforms`


class Transforms(NamedTuple):
    """The matrices for one tile size. A gradient needs the transposes of the forward pass's."""

    input: np.ndarray  # Bᵀ
    output: np.ndarray  # Aᵀ
    kernel: np.ndarray  # G
    output_gradient: np.ndarray  # A
    kernel_gradient: np.ndarray  # Gᵀ


def transforms(tile: int) -> Transforms:
    """Return the matrices that compute `tile` outputs at a time."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    into = np.linalg.inv(evaluation(tile + 2)).T.round(12)
    # Each row of Bᵀ is scaled to end in a 1, which saves a multiplication. G makes up for it.
    scales = np.array([[row[row != 0][-1]] for row in into])
    back, kernel = evaluation(tile), evaluation(3) * scales
    return Transforms(into / scales, back.T, kernel, back, kernel.T)


def best_tile(length: int, largest: int) -> int:
    """Return the tile size up to `largest` that covers `length` outputs with the fewest points."""
    return min(range(2, largest + 1), key=lambda size: -(-length // size) * (size + 2))
