"""Find the same picture twice: exactly, by its hash, or resized or saved again, by a thumbnail."""

import math

import numpy as np

THUMBNAIL_SHAPE = (12, 12, 3)

# Two thumbnails show one picture if their root-mean-square difference is under both of these.
MAX_DIFFERENCE = 6.0  # in levels of 255
MAX_SHARE_OF_CONTRAST = 0.12  # so that faint, flat or mostly blank pictures must match closely
# From RGB to brightness and two colour differences. Those count for less, since JPEG blurs them.
AS_SEEN = np.array([[0.3, 0.15, 0], [0.6, -0.15, -0.15], [0.1, 0, 0.15]], np.float32)

# Comparing every pair would take hours for 500,000 pictures. Instead each gets several short
# codes, on which near copies very likely agree (Charikar's random hyperplanes, 2002), and is
# compared only with those of the same code that are next to it in brightness.
CODES, CODE_BITS, NEIGHBOURS = 16, 24, 2
BLOCK = 8192  # rows in memory at once


def copy_groups(
    hashes: np.ndarray, labels: np.ndarray, thumbnails: np.ndarray | None
) -> np.ndarray:
    """For each picture, the place of the first one that it is a copy of; or its own."""
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    if thumbnails is not None:
        flat = thumbnails.reshape(len(thumbnails), math.prod(THUMBNAIL_SHAPE))
        alike = connected(len(hashes), _near_pairs(flat, firsts))[firsts]
        # If most of a class looks alike, as from a fixed camera, that is its look and not copying.
        _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        are_copies = np.bincount(alike)[alike] <= np.maximum(sizes[classes[alike]] / 2, 2)
        firsts = np.where(are_copies, alike, firsts)
    return firsts[inverse]


def joined(*groupings: np.ndarray) -> np.ndarray:
    """For each item, the lowest that a chain of these groupings' groups joins it to."""
    places, links = np.arange(len(groupings[0])), []
    for groups in groupings:
        _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
        links.append(np.c_[places, firsts[inverse]])
    return connected(len(places), np.concatenate(links))


def connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest that a chain of `pairs` (n, 2) joins it to."""
    roots = np.arange(count)
    while len(pairs := pairs[roots[pairs[:, 0]] != roots[pairs[:, 1]]]):
        ends = roots[pairs]
        np.minimum.at(roots, ends.max(axis=1), ends.min(axis=1))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def _near_pairs(flat: np.ndarray, rows: np.ndarray) -> np.ndarray:
    codes, brightness = _codes(flat, rows)
    candidates = []
    for code in codes.T:
        order = np.argsort(code.astype(np.int64) << 32 | brightness, kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            first, second = order[:-gap], order[gap:]
            close = brightness[second] - brightness[first] <= MAX_DIFFERENCE * flat.shape[1]
            keep = close & (code[first] == code[second])
            candidates.append(rows[first[keep]] * len(flat) + rows[second[keep]])
    pairs = np.stack(np.divmod(np.unique(np.concatenate(candidates)), len(flat)), axis=1)
    blocks = np.split(pairs, range(BLOCK, len(pairs), BLOCK))
    return pairs[np.concatenate([_alike(flat[block[:, 0]], flat[block[:, 1]]) for block in blocks])]


def _codes(flat: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Each plane weighs as many values by +1 as by -1, and so ignores brightness. The sums are
    # whole numbers that float32 holds exactly, so every machine finds the same copies.
    signs = np.resize(np.array([1, -1], np.float32), flat.shape[1])
    shuffled = np.random.RandomState(0).permutation
    planes = np.stack([shuffled(signs) for _ in range(CODES * CODE_BITS)], axis=1)
    codes, brightness = [], []
    for block in np.split(rows, range(BLOCK, len(rows), BLOCK)):
        values = flat[block].astype(np.float32)
        bits = (values @ planes > 0).reshape(-1, CODE_BITS).astype(np.float32)
        codes.append((bits @ 2 ** np.arange(CODE_BITS, dtype=np.float32)).astype(np.int32))
        brightness.append(values.sum(axis=1).astype(np.int64))
    return np.concatenate(codes).reshape(-1, CODES), np.concatenate(brightness)


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (
        (flat.reshape(-1, 3) @ AS_SEEN).reshape(-1, math.prod(THUMBNAIL_SHAPE[:2]), 3)
        for flat in (first, second)
    )
    difference = np.sqrt(np.square(first - second).sum(axis=(1, 2)) / first.shape[1])
    contrast = np.sqrt(((first + second) / 2)[..., 0].var(axis=1))
    return difference < np.minimum(MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST * contrast)
