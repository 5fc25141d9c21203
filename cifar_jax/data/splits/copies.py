"""Find pictures that show the same thing, from their thumbnails alone.

`neighbours` shortlists pairs, `alignment` measures each, and this module judges the result. There
are three degrees of likeness, since the less sure ones must give way where a whole class looks
alike, as it does under a fixed camera.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
import xxhash
from threadpoolctl import threadpool_limits

from cifar_jax.console import progress
from cifar_jax.data.cache import cached_dir
from cifar_jax.data.images.parallel import mapped
from cifar_jax.data.splits import neighbours
from cifar_jax.data.splits.alignment import align, blurred

VERSION = 2  # raise it when the links change
WORTH_CACHING = 1000  # pictures
JOB_PICTURES = 128

# Places in a picture's shortlist. The last two show how alike its ordinary neighbours are.
RANKS, ORDINARY = (0, 1, 2, 4, 12, 16), slice(4, 6)
MIN_SIMILARITY = 0.4  # of two descriptions, for the pair to be aligned at all

# A picture that was only resized or saved again differs by less than both of these.
RESAVED_LEVELS, RESAVED_SHARE_OF_CONTRAST, RESAVED_PATCH = 6.0, 0.12, 0.1
# Limits on `Match.mismatch`, and for a copy also on `Match.worst_patch`.
COPY, COPY_PATCH = 0.04, 0.08
SIMILAR, SIMILAR_SHARE_OF_ORDINARY = 0.08, 0.2
SCENE_WITHOUT_TEXTURE = 0.008
SCENE = 0.11  # a limit on `Match.best_half`


class Likeness(IntEnum):
    """From the surest to the least sure."""

    COPY = 0  # one picture: saved again, mirrored, turned, shaken, rotated or zoomed
    SIMILAR = 1  # far more alike than the picture's other neighbours are
    SCENE = 2  # the same view, in which something may have moved


@dataclass(frozen=True, eq=False)
class Thumbnails:
    """Some rows of an array of thumbnails, which may be too large to copy into memory."""

    store: np.ndarray
    rows: np.ndarray
    hashes: np.ndarray  # of the pictures that they show

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray | slice) -> np.ndarray:
        return self.store[self.rows[places]]

    def blocks(self, size: int = 1024) -> Iterator[np.ndarray]:
        """All the thumbnails, a few at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))


@dataclass(frozen=True)
class _Job:
    """Some pictures, and for each the candidates that are worth aligning."""

    pictures: np.ndarray  # (pictures, SIDE, SIDE)
    worthwhile: np.ndarray  # bool (pictures, candidates)
    candidates: np.ndarray  # (pairs, SIDE, SIDE)
    turns: np.ndarray  # (pairs, 2, 2)

    def __len__(self) -> int:
        return len(self.pictures)


def find_links(pictures: Thumbnails, others: Thumbnails | None = None) -> np.ndarray:
    """Pairs that look alike: among the pictures, or between them and `others`.

    Each row holds a picture's place, the other's place, and their `Likeness`. Not every pair of a
    burst is listed, only enough of them to connect it. Large searches are cached.
    """
    if len(pictures) < WORTH_CACHING:
        return _search(pictures, others)

    def save(folder: Path) -> None:
        np.save(folder / "links.npy", _search(pictures, others))

    sides = [side for side in (pictures, others) if side is not None]
    # The lowest hash outlasts most edits, so that a new version replaces the old one.
    subject = " ".join(str(side.hashes.min()) for side in sides)
    version = "-".join(xxhash.xxh3_64_hexdigest(side.hashes.tobytes()) for side in sides)
    return np.load(cached_dir("links", subject, f"{VERSION}-{version}", save) / "links.npy")


def _search(pictures: Thumbnails, others: Thumbnails | None) -> np.ndarray:
    among = pictures if others is None else others
    links = [np.zeros((0, 3), np.int64)]
    if not len(pictures) or not len(among):
        return links[0]
    with (
        threadpool_limits(1, "blas"),  # These products are too small to share between cores.
        progress(total=len(pictures), desc="finding copies", unit=" images") as bar,
    ):
        shortlists: list[tuple[int, np.ndarray]] = []
        for likeness in mapped(_judge, _jobs(pictures, others, shortlists)):
            start, places = shortlists.pop(0)
            row, column = np.nonzero(likeness >= 0)
            links.append(np.c_[start + row, places[row, column], likeness[row, column]])
            bar.update(len(places))
    return np.concatenate(links)


def _jobs(
    pictures: Thumbnails, others: Thumbnails | None, shortlists: list[tuple[int, np.ndarray]]
) -> Iterator[_Job]:
    """Each job's first place and its candidates' places are appended to `shortlists`."""

    def described(thumbnails: Thumbnails) -> np.ndarray:
        return np.concatenate([neighbours.describe(block) for block in thumbnails.blocks(256)])

    among, queries = pictures if others is None else others, described(pictures)
    index = neighbours.Index(queries if others is None else described(others), among.hashes)
    for start in range(0, len(pictures), neighbours.BLOCK):
        own = np.arange(start, min(start + neighbours.BLOCK, len(pictures)))
        found = index.search(queries[own], max(RANKS) + 1, own if others is None else None)
        places, similarity, turns = (
            x[:, list(RANKS)] for x in (found.places, found.similarity, found.turns)
        )
        if others is None:  # The frames of a burst usually follow each other by name.
            following = np.minimum(own + 1, len(pictures) - 1)
            alike = (queries[own].astype(np.float32) * queries[following]).sum(axis=1)
            places = np.c_[places, following]
            similarity = np.c_[similarity, np.where(following > own, alike, -1)]
            unturned = np.broadcast_to(neighbours.TURNS[0], turns[:, :1].shape)
            turns = np.concatenate([turns, unturned], axis=1)
        for first in range(0, len(own), JOB_PICTURES):
            some = slice(first, first + JOB_PICTURES)
            keep = similarity[some] > MIN_SIMILARITY
            shortlists.append((start + first, places[some]))
            yield _Job(pictures[own[some]], keep, among[places[some][keep]], turns[some][keep])


def _judge(job: _Job) -> np.ndarray:
    """The `Likeness` of each picture to each of its candidates; -1 where there is none."""
    owner = np.nonzero(job.worthwhile)[0]
    first, second = job.pictures[owner], job.candidates.copy()
    for turn in neighbours.TURNS[1:]:
        chosen = (job.turns == turn).all(axis=(1, 2))
        second[chosen] = neighbours.turned(second[chosen], turn)
    with threadpool_limits(1, "blas"):
        match = align(first, second)

    mismatches = np.ones(job.worthwhile.shape)
    mismatches[job.worthwhile] = match.mismatch
    ordinary = mismatches[:, ORDINARY].min(axis=1)[owner]
    stands_out = match.mismatch < np.minimum(SIMILAR, SIMILAR_SHARE_OF_ORDINARY * ordinary)

    close = np.flatnonzero(match.best_half < SCENE)
    textured, resaved = np.zeros((2, len(owner)), bool)
    textured[close] = _is_textured(first[close]) & _is_textured(second[close])
    resaved[close] = _is_resaved(first[close], second[close])
    is_copy = (resaved & (match.worst_patch < RESAVED_PATCH)) | (
        textured & (match.mismatch < COPY) & (match.worst_patch < COPY_PATCH)
    )
    is_scene = textured | (match.mismatch < SCENE_WITHOUT_TEXTURE)
    likeness = np.full(job.worthwhile.shape, -1)
    likeness[job.worthwhile] = np.select([is_copy, stands_out, is_scene], list(Likeness), -1)
    return likeness


def _is_textured(thumbnails: np.ndarray) -> np.ndarray:
    """Whether a picture has fine detail over most of its area, as a photo has.

    Two such pictures do not match by chance. Two handwritten ones, or two circles, easily do.
    """
    grey = thumbnails.astype(np.float32)
    flat = np.hypot(*np.gradient(grey, axis=(1, 2))) < 1
    sharp, soft, softer = (blurred(grey, deviation) for deviation in (0.5, 1, 2))
    fine, coarse = (np.square(band).mean(axis=(1, 2)) for band in (sharp - soft, soft - softer))
    return (flat.mean(axis=(1, 2)) < 0.45) & (fine > 0.33 * coarse)


def _is_resaved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether the pixels agree as they are, with no alignment."""
    first, second = (blurred(each.astype(np.float32), 0.7) for each in (first, second))
    difference = np.sqrt(np.square(first - second).mean(axis=(1, 2)))
    contrast = ((first + second) / 2).std(axis=(1, 2))
    return difference < np.minimum(RESAVED_LEVELS, RESAVED_SHARE_OF_CONTRAST * contrast)
