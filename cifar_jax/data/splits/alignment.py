"""Lay one thumbnail over another, and measure how well their fine detail then agrees.

A copy may have been shaken, rotated a little or zoomed. All of those are affine maps, and the
method of Lucas and Kanade (1981) finds the one that fits best: it starts from no movement, and
takes a few Gauss-Newton steps. Blurred pictures come first, since they can be matched from
further away, and sharper ones then refine the result.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from cifar_jax.data.images.signatures import SIDE

CENTRE = (SIDE - 1) / 2
NOISE = 3.0  # Detail fainter than this many grey levels is mostly JPEG's or the sensor's noise.
OVERSHOOT = 1.4  # From far away, a plain Gauss-Newton step falls short.
MIN_ROTATION = 0.02  # in radians; below it, the corners must agree too
MAX_MOVEMENT = 0.45  # of half the side; a match that needs more is a coincidence


@dataclass(frozen=True)
class Level:
    """One pass of the alignment."""

    blur: float  # in pixels of the thumbnail
    points: int  # along each side of the grid on which the two pictures are compared
    steps: int
    outlier: float  # Larger errors pull ever less, so that a moving subject cannot drag the fit.
    give_up_above: float  # Pairs whose mismatch is higher skip the later levels.


LEVELS = (Level(2.0, 12, 6, 1.5, 0.4), Level(1.2, 16, 4, 0.4, 0.4), Level(0.7, 26, 2, 0.3, 0.45))


@dataclass(frozen=True)
class Match:
    """For each pair of thumbnails, how they differ once they are aligned."""

    mismatch: np.ndarray  # 1 minus the correlation of their detail: 0 for equal pictures
    worst_patch: np.ndarray  # the same measure where they differ most, as at a subject that moved
    best_half: np.ndarray  # and over the half where they differ least, as in a shared background


def align(first: np.ndarray, second: np.ndarray) -> Match:
    """Compare pairs of grey thumbnails, each shaped (pairs, SIDE, SIDE)."""
    count = len(first)
    match = Match(*np.ones((3, count), np.float32))
    # A warp takes (row, column, 1) in the first picture to (row, column) in the second.
    warps = np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))
    pairs = np.arange(count)
    for level in LEVELS:
        fixed, moving = (detail(pictures[pairs], level.blur) for pictures in (first, second))
        warps, mismatch, squares = _refine(fixed, moving, warps, level)
        moved = np.abs(warps[:, :, :2] - np.eye(2)).max(axis=(1, 2))
        hopeful = (mismatch < level.give_up_above) & (moved < MAX_MOVEMENT)
        pairs, warps = pairs[hopeful], warps[hopeful]
    match.mismatch[pairs] = mismatch[hopeful]
    errors, energies = blurred(squares[:, hopeful], 2.0).reshape(2, len(pairs), level.points**2)
    match.worst_patch[pairs] = errors.max(axis=1) / 2
    match.best_half[pairs] = np.median((errors + 0.002) / (energies + 0.002), axis=1)
    return match


def blurred(pictures: np.ndarray, deviation: float) -> np.ndarray:
    """A Gaussian blur of square pictures, as two matrix products: quicker at this size."""
    matrix = _blur_matrix(pictures.shape[-1], deviation)
    return matrix @ pictures @ matrix.T


def detail(pictures: np.ndarray, blur: float) -> np.ndarray:
    """The edges at one scale, divided by the local contrast, so that lighting does not matter."""
    pictures = pictures.astype(np.float32)
    edges = blurred(pictures, blur) - blurred(pictures, 3 * blur)
    return edges / np.sqrt(blurred(edges**2, 4 * blur) + NOISE**2)


@cache
def _blur_matrix(side: int, deviation: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), deviation, axis=0)


@cache
def _grid(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (row, column, 1) from -1 to 1, and their weights.

    The weights fade towards the corners, which a rotation cuts off or fills with black.
    """
    line = np.linspace(-0.85, 0.85, points)
    rows, columns = (axis.ravel() for axis in np.meshgrid(line, line, indexing="ij"))
    weights = np.clip((1.05 - np.hypot(rows, columns)) / 0.25, 0, 1)
    return np.array([rows, columns, np.ones(points**2)], np.float32), weights.astype(np.float32)


@cache
def _sampler(points: int, slope: bool) -> np.ndarray:
    """The matrix that reads a picture, or its slope, at the grid's lines."""
    places = CENTRE * (1 + np.linspace(-0.85, 0.85, points))
    matrix = np.maximum(1 - np.abs(places[:, None] - np.arange(SIDE)), 0)
    if slope:
        matrix = matrix @ np.gradient(np.eye(SIDE), 1 / CENTRE, axis=0)
    return matrix.astype(np.float32)


def _refine(
    fixed: np.ndarray, moving: np.ndarray, warps: np.ndarray, level: Level
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Better warps, the mismatch that remains, and its numerator and denominator at each point."""
    (grid, weights), count, size = _grid(level.points), len(fixed), level.points**2
    read, slope = _sampler(level.points, False), _sampler(level.points, True)
    target = (read @ fixed @ read.T).reshape(count, size)
    slopes = np.stack([slope @ fixed @ read.T, read @ fixed @ slope.T], 1).reshape(count, 2, size)
    # How the fixed picture would change with each of the warp's six numbers.
    jacobian = (slopes[:, :, None] * grid).reshape(count, 6, size)
    weighted = jacobian * weights
    damping = np.eye(6, dtype=np.float32) * size / 10  # keeps a blank picture from moving
    inverse = np.linalg.inv(weighted @ jacobian.swapaxes(1, 2) + damping)
    for _ in range(level.steps):
        values, inside = _read(moving, warps @ grid)
        errors = (values - target) * inside
        errors /= 1 + (errors / level.outlier) ** 2
        change = (inverse @ (weighted @ errors[..., None])).reshape(count, 2, 3)
        warps = warps - OVERSHOOT * warps[:, :, :2] @ change
    values, inside = _read(moving, warps @ grid)
    is_rotated = np.abs(warps[:, 0, 1] - warps[:, 1, 0]) > 2 * MIN_ROTATION
    counted = np.where(is_rotated[:, None], weights, 1) * inside
    squares = counted * np.array([(values - target) ** 2, values**2 + target**2])
    mismatch = np.divide(*(squares.sum(axis=2) + 1e-3))
    mismatch[counted.sum(axis=1) < 0.7 * weights.sum()] = 1  # too little of them overlaps
    return warps, mismatch, squares.reshape(2, count, level.points, level.points)


def _read(pictures: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's values at its points, and whether those lie inside it."""
    inside = (np.abs(points[:, 0]) < 0.95) & (np.abs(points[:, 1]) < 0.95)
    rows, columns = (CENTRE * (1 + points.clip(-1, 1))).swapaxes(0, 1)
    rows = rows + SIDE * np.arange(len(pictures), dtype=np.float32)[:, None]  # one tall picture
    values = ndimage.map_coordinates(
        pictures.reshape(-1, SIDE), [rows, columns], order=1, mode="nearest"
    )
    return values, inside
