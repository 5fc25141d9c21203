"""Shortlist, for each picture, the few others that could be copies of it.

Aligning two thumbnails is too slow to do for every pair. So each picture gets a short description
of its rough layout, which a shake or a zoom hardly changes, and only pictures with similar
descriptions are aligned.

Even comparing all descriptions would take time that grows with the square of their number. So they
are sorted into cells around some centres, and a picture is compared only with those in the nearest
cells (an inverted file: Jegou et al., 2011). A picture is filed in the orientation that suits its
cell, which is how mirrored and turned copies meet.
"""

from dataclasses import dataclass

import numpy as np

from cifar_jax.data.images.signatures import SIDE
from cifar_jax.data.splits.alignment import CENTRE, blurred

# The eight ways to mirror and turn a square, as matrices on (row, column) about its centre.
TURNS = np.array(
    [
        np.diag([down, across])[order]
        for order in ([0, 1], [1, 0])
        for down in (1, -1)
        for across in (1, -1)
    ],
    np.float32,
)
FINE_GRID, COARSE_GRID = 6, 4
CELL_SIZE, MAX_CELLS, PROBES = 512, 4096, 32
BLOCK = 8192  # pictures that look for their neighbours together


@dataclass(frozen=True)
class Neighbours:
    """For each picture, some others, the most similar first. Each array is (pictures, others)."""

    places: np.ndarray
    similarity: np.ndarray  # from -1 to 1; -inf where there are too few others
    turns: np.ndarray  # a 2 x 2 matrix that takes the picture's points to the other's


def describe(thumbnails: np.ndarray) -> np.ndarray:
    """A vector of length about 1 for each thumbnail, as float16.

    It holds where the picture is light or dark, where it has edges, and which way those run.
    """
    grey = thumbnails.astype(np.float32)
    down, across = np.gradient(blurred(grey, 0.7), axis=(1, 2))
    edges = np.sqrt(np.sqrt(down**2 + across**2))
    upright = np.sqrt(np.abs(down)) - np.sqrt(np.abs(across))
    slanted = np.sqrt(np.abs(down + across)) - np.sqrt(np.abs(down - across))
    light = _pooled(grey, 2.2, FINE_GRID) - _pooled(grey, 5, FINE_GRID)
    busy = _pooled(edges, 2.5, FINE_GRID) - 0.7 * _pooled(edges, 6, FINE_GRID)
    directions = np.hstack([_pooled(each, 3, COARSE_GRID) for each in (upright, slanted)])
    parts = [part - part.mean(axis=1, keepdims=True) for part in (light, busy)] + [directions]
    return (np.hstack([_unit(part) for part in parts]) / np.sqrt(3)).astype(np.float16)


class Index:
    """Descriptions, sorted into cells for a quick search."""

    def __init__(self, descriptions: np.ndarray, hashes: np.ndarray) -> None:
        self._order, self._signs = _turning()
        # The hashes draw the centres, so that the order of the files does not matter.
        cells = min(max(len(descriptions) // CELL_SIZE, 1), MAX_CELLS)
        drawn = np.argsort(hashes)[: 32 * cells]
        self._centres = descriptions[drawn[:cells]].astype(np.float32)
        for _ in range(3):  # A few rounds of k-means even out the cells' sizes.
            cell, turn = self._nearest_cells(descriptions[drawn], 1)
            np.add.at(self._centres, cell[:, 0], self._turned(descriptions[drawn], turn[:, 0]))
            self._centres = _unit(self._centres)
        cell, turn = self._nearest_cells(descriptions, 1)
        self._descriptions, self._turn = descriptions, turn[:, 0]
        self._members = dict(_places_by_value(cell[:, 0]))

    def search(self, queries: np.ndarray, count: int, own: np.ndarray | None) -> Neighbours:
        """The `count` nearest to each query. `own` has their own places, if they are indexed."""
        cell, turn = self._nearest_cells(queries, min(PROBES, 8 * len(self._centres)))
        probes = cell.shape[1]
        similarity = np.full((cell.size, count), -np.inf, np.float32)
        places = np.zeros((cell.size, count), np.int32)
        for number, visits in _places_by_value(cell.ravel()):
            if (members := self._members.get(number)) is None:
                continue
            filed = self._turned(self._descriptions[members], self._turn[members])
            for some in np.array_split(visits, 1 + len(visits) * len(members) // 2**20):
                askers = some // probes
                scores = self._turned(queries[askers], turn.ravel()[some]) @ filed.T
                if own is not None:
                    scores[own[askers, None] == members] = -np.inf
                best = _highest(scores, count)
                similarity[some, : best.shape[1]] = np.take_along_axis(scores, best, 1)
                places[some, : best.shape[1]] = members[best]

        # Each cell has given its best. Now keep the best of them all.
        rows, by_query = np.arange(len(queries))[:, None], similarity.reshape(len(queries), -1)
        best = _highest(by_query, count)
        best = best[rows, np.argsort(-by_query[rows, best])]
        nearest = places.reshape(len(queries), -1)[rows, best]
        ours, theirs = TURNS[turn[rows, best // count]], TURNS[self._turn[nearest]]
        return Neighbours(nearest, by_query[rows, best], theirs @ ours.swapaxes(-1, -2))

    def _nearest_cells(self, descriptions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each description, its nearest cells, and the turn that brings it near to each."""
        centres = np.zeros((len(self._centres), 8, descriptions.shape[1]), np.float32)
        for turn in range(8):  # Turning the centres back is less work than turning each picture.
            centres[:, turn, self._order[turn]] = self._centres * self._signs[turn]
        flat = centres.reshape(-1, descriptions.shape[1]).T
        blocks = np.array_split(descriptions, 1 + len(descriptions) * flat.shape[1] // 2**20)
        best = [_highest(block.astype(np.float32) @ flat, count) for block in blocks]
        return np.divmod(np.concatenate(best), 8)

    def _turned(self, descriptions: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """The descriptions that the pictures would have if each were turned."""
        turned = descriptions.astype(np.float32)
        for turn, places in _places_by_value(turns):
            turned[places] = turned[places][:, self._order[turn]] * self._signs[turn]
        return turned


def turned(pictures: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Square pictures, each read at the points to which one of `TURNS` takes its own."""
    down, across = turn.sum(axis=1).astype(int)
    pictures = pictures[..., ::down, ::across]
    return pictures if turn[0, 0] else pictures.swapaxes(-1, -2)


def _turning() -> tuple[np.ndarray, np.ndarray]:
    """Each turn only reorders a description's entries, and changes the signs of some."""
    sides = (FINE_GRID, FINE_GRID, COARSE_GRID, COARSE_GRID)
    sizes = np.square(sides)
    grids = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
    grids = [grid.reshape(side, side) for grid, side in zip(grids, sides, strict=True)]
    order = [np.concatenate([turned(grid, turn).ravel() for grid in grids]) for turn in TURNS]
    # Swapping the axes makes upright edges level, and a mirror swaps the two slants.
    signs = [np.repeat([1, 1, 1 if t[0, 0] else -1, t.sum(axis=1).prod()], sizes) for t in TURNS]
    return np.array(order), np.array(signs, np.float32)


def _pooled(pictures: np.ndarray, deviation: float, points: int) -> np.ndarray:
    """Gaussian averages around a grid of points. They avoid the border, which a shake alters."""
    centres = CENTRE * (1 + np.linspace(-0.6, 0.6, points))
    weights = np.exp(-0.5 * ((centres[:, None] - np.arange(SIDE)) / deviation) ** 2)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return (weights @ pictures @ weights.T).reshape(len(pictures), -1)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-2)


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's highest scores, in no particular order."""
    if count == 1:
        return scores.argmax(axis=1)[:, None]
    return np.argpartition(scores, -min(count, scores.shape[1]), axis=1)[:, -count:].copy()


def _places_by_value(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    order = np.argsort(values, kind="stable")
    found, starts = np.unique(values[order], return_index=True)
    return list(zip(found.tolist(), np.split(order, starts[1:]), strict=False))
