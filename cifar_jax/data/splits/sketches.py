"""Sketches: how a shared model recognises copies of its training pictures without holding them.

Each bit of a code says on which side of a random plane a thumbnail's detail lies (Charikar, 2002).
Those bits could be turned back into a rough drawing, so they are never stored. A sketch holds only
one-way hashes of its codes, which can confirm a picture that one has, and show nothing otherwise.

A copy has the same code, except perhaps for the bits whose planes pass close by. The copy itself
tells which those are, so it tries each way of setting them (multi-probe hashing: Lv et al., 2007).
Stored models depend on the planes and the hash, so neither may ever change.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy import fft

from cifar_jax.data.images.signatures import SIDE
from cifar_jax.data.splits.cuts import scrambled
from cifar_jax.data.splits.neighbours import TURNS, turned

CODES, BITS = 8, 64
DOUBTFUL_BITS = 4
CODES_TO_MATCH = 4
COMMON = 8  # A code that more pictures share belongs to their background.
FREQUENCIES = (2, 10)  # in half waves across the picture; JPEG spoils the finer ones
FAINTEST = 10.0  # A picture with smaller projections is blank, and is nobody's copy.


def sketch(thumbnails: np.ndarray) -> np.ndarray:
    """uint64 (pictures, CODES), for thumbnails shaped (pictures, SIDE, SIDE)."""
    return _one_way(_codes(_projections(thumbnails)))


def have_copies(blocks: Iterable[np.ndarray], known: np.ndarray) -> np.ndarray:
    """For each thumbnail in the blocks, whether it, or a turn of it, has a known sketch."""
    codes, counts = np.unique(known, return_counts=True)
    codes = np.append(codes[counts <= COMMON], ~np.uint64(0))  # so that every search ends on one
    found = []
    for block in blocks:
        hits = np.zeros(len(block), bool)
        for turn in TURNS:
            projections = _projections(turned(block, turn))
            hashes = _one_way(_guesses(projections))
            is_known = codes[np.searchsorted(codes, hashes)] == hashes
            hits |= is_known.any(axis=2).sum(axis=1) >= CODES_TO_MATCH
        found.append(hits & (np.abs(projections).mean(axis=(1, 2)) > FAINTEST))
    return np.concatenate(found)


def _projections(thumbnails: np.ndarray) -> np.ndarray:
    flat = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    return (flat @ _planes()).reshape(-1, CODES, BITS)


def _codes(projections: np.ndarray) -> np.ndarray:
    return np.packbits(projections > 0, axis=-1, bitorder="little").view("<u8")[..., 0]


def _guesses(projections: np.ndarray) -> np.ndarray:
    """Each code, with its most doubtful bits set in every possible way."""
    doubtful = np.argsort(np.abs(projections))[..., :DOUBTFUL_BITS].astype(np.uint64)
    guesses = _codes(projections)[..., None]
    for bit in np.split(doubtful, DOUBTFUL_BITS, axis=-1):
        guesses = np.concatenate([guesses, guesses ^ (np.uint64(1) << bit)], axis=-1)
    return guesses


def _one_way(codes: np.ndarray) -> np.ndarray:
    """Scrambling alone could be undone. Adding the code back prevents that (Davies and Meyer)."""
    return scrambled(scrambled(codes)) + codes


@cache
def _planes() -> np.ndarray:
    frequency = np.hypot(*np.indices((SIDE, SIDE)))
    # Photos have less energy at finer scales. These weights give each scale an equal say.
    weights = frequency * ((FREQUENCIES[0] <= frequency) & (frequency <= FREQUENCIES[1]))
    signs = np.random.RandomState(0).choice([-1, 1], (CODES * BITS, SIDE, SIDE))
    planes = fft.idctn(signs * weights, axes=(1, 2), norm="ortho")
    return planes.reshape(CODES * BITS, -1).T.astype(np.float32)
