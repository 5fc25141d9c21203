"""The evidence that pictures belong together, all in one form.

Whatever its kind, a clue gives each picture a key, and pictures with equal keys belong together.
That is why one mechanism can join a table's column, a subfolder, a camera's clock and the pixels.
"""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cifar_jax.data.splits.copies import Likeness, Thumbnails

NO_KEY = 0  # the key of a picture about which a clue says nothing
FEWEST_GROUPS = 3  # in a class: one for each split
SECONDS_APART = 10  # Photos taken within this time of each other are one burst.


@dataclass(frozen=True)
class Kind:
    """One kind of clue, and how far it is trusted."""

    words: str  # for messages; `{}` stands for a column's heading
    # A clue gives way where one of its groups would hold more than this share of a class, and
    # more than `always_trusted` pictures. None means that it never does.
    largest_share: float | None = None
    always_trusted: int = 0
    # A guess may well mean nothing. It steers our own cuts, where a mistake costs little, but it
    # never takes a picture out of a split that the user has made.
    is_guess: bool = False


# The surest first, which is the order in which they are joined.
KINDS = {
    "copy": Kind("copies"),
    "named": Kind("{}"),
    "similar": Kind("copies", 0.5, always_trusted=8),
    "column": Kind("the column '{}'", 0.8),
    "folder": Kind("subfolders", 0.8),
    "stem": Kind("stems in the names", 0.8),
    "time": Kind("EXIF times", 0.8),
    "word": Kind("stems in the names", 0.8, is_guess=True),
    "other_column": Kind("the column '{}'", 0.2, is_guess=True),
    "other_folder": Kind("subfolders", 0.15, is_guess=True),
    "prefix": Kind("stems in the names", 0.15, is_guess=True),
    "scene": Kind("shared scenes", 0.5),
    "features": Kind("the backbone's features", 0.35, always_trusted=2, is_guess=True),
}
LIKENESS = {"copy": Likeness.COPY, "similar": Likeness.SIMILAR, "scene": Likeness.SCENE}


@dataclass(frozen=True, eq=False)
class Clue:
    """One piece of evidence about every picture of a split."""

    kind: str  # one of KINDS
    detail: str  # which column, or which level of the folders or names
    keys: np.ndarray  # uint64
    ignored: np.ndarray  # bool: where the keys are no reason to group
    # A clue from paths has these two, which show whether a split has numbered its own groups:
    names: np.ndarray | None = None  # a hash of the whole name that each key came from
    counts_from_start: bool = False  # whether the keys are numbered 1, 2, 3 and so on

    @classmethod
    def of(
        cls,
        kind: str,
        keys: np.ndarray,
        detail: str = "",
        names: np.ndarray | None = None,
        counts_from_start: bool = False,
    ) -> Self:
        """A clue that is not yet ignored anywhere."""
        return cls(kind, detail, keys, np.zeros(len(keys), bool), names, counts_from_start)

    @property
    def is_guess(self) -> bool:
        return KINDS[self.kind].is_guess

    @property
    def words(self) -> str:
        return KINDS[self.kind].words.format(self.detail)

    @property
    def used_keys(self) -> np.ndarray:
        return np.where(self.ignored, np.uint64(NO_KEY), self.keys)

    def ignoring(self, mask: np.ndarray) -> Self:
        return dataclasses.replace(self, ignored=self.ignored | mask)

    def take(self, index: np.ndarray | slice) -> Self:
        names = None if self.names is None else self.names[index]
        keys, ignored = self.keys[index], self.ignored[index]
        return dataclasses.replace(self, keys=keys, ignored=ignored, names=names)


@dataclass(frozen=True, eq=False)
class Evidence:
    """All the clues about some pictures, and what is needed to compare others with them."""

    hashes: np.ndarray  # uint64, of the pixels
    times: np.ndarray  # when each was taken; 0 if unknown
    thumbnails: Thumbnails | None  # None where only equal pixels count as copies
    clues: tuple[Clue, ...]  # The first is that of the copies.

    def take(self, index: np.ndarray | slice) -> Self:
        hashes, small = self.hashes[index], self.thumbnails
        thumbnails = None if small is None else Thumbnails(small.store, small.rows[index], hashes)
        clues = tuple(clue.take(index) for clue in self.clues)
        return type(self)(hashes, self.times[index], thumbnails, clues)


def keys_of(texts: Iterable[str]) -> np.ndarray:
    """A key for each text; NO_KEY for an empty one."""
    digest = xxhash.xxh3_64_intdigest
    keys = (digest(text.encode(errors="surrogatepass")) if text else NO_KEY for text in texts)
    return np.fromiter(keys, np.uint64)


def time_keys(times: np.ndarray) -> np.ndarray:
    """A key for each run of pictures that were taken seconds apart: the time of its first."""
    order = np.argsort(times, kind="stable")
    starts = np.diff(times[order], prepend=-SECONDS_APART - 1) > SECONDS_APART
    keys = np.empty(len(times), np.uint64)
    keys[order] = times[order][starts][np.cumsum(starts) - 1]
    return keys


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest that a chain of the pairs (first, second) reaches."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return first_with_same(connected_components(graph, directed=False)[1])


def joined(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Merge the groups whose pictures share a key. A group is named by its first picture."""
    places, keyed = np.arange(len(groups)), np.flatnonzero(keys != NO_KEY)
    partners = keyed[first_with_same(keys[keyed])]
    return connected(len(groups), np.r_[places, keyed], np.r_[groups, partners])


def first_with_same(values: np.ndarray) -> np.ndarray:
    """For each value, the place where it first occurs."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def sizes_of(values: np.ndarray) -> np.ndarray:
    """For each value, how often it occurs."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]
