"""The one test of whether a model has seen a picture: itself, a copy, or another of its group.

Every command that gives a held-out figure asks `mark_seen`.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.data.images.thumbnails import thumbnails_of
from cifar_jax.data.splits.copies import find_links
from cifar_jax.data.splits.evidence import LIKENESS, NO_KEY, SECONDS_APART, Clue, Evidence
from cifar_jax.data.splits.groups import find_groups
from cifar_jax.data.splits.sketches import CODES, CODES_TO_MATCH, have_copies, sketch

NOBODY = -1
RESTART_SHARE = 0.05  # If this many matches repeat a whole name, the numbering has started again.


@dataclass(frozen=True, eq=False)
class TrainedOn:
    """What is remembered of the pictures that some weights have trained on.

    The hashes and sketches travel with the model. The evidence holds thumbnails, so it stays in
    the run folder.
    """

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    # A row for each picture: its hash, and then its sketch. Models of format 1 have none.
    sketches: np.ndarray = field(default_factory=lambda: np.zeros((0, 1 + CODES), np.uint64))
    evidence: tuple[Evidence, ...] = ()  # one for each run in a chain of `model.init_from`

    @classmethod
    def of(cls, train: Split, with_sketches: bool = True) -> Self:
        """What training on this split adds. Sketches are only needed for a model that is saved."""
        hashes, evidence = train.hashes[:, 0], train.evidence
        has_clues = evidence and (evidence.thumbnails is not None or len(evidence.clues) > 1)
        trained_on = cls(np.unique(hashes), evidence=(evidence,) if evidence and has_clues else ())
        if not with_sketches:
            return trained_on
        codes = np.concatenate([sketch(block) for block in _thumbnail_blocks(train)])
        for clue in evidence.clues if evidence else ():
            if clue.kind == "scene":  # Where all pictures look alike, every code left must match.
                codes[clue.ignored, CODES_TO_MATCH:] = 0
        return dataclasses.replace(trained_on, sketches=np.column_stack([hashes, codes]))

    def __add__(self, other: Self) -> Self:
        new = ~np.isin(other.sketches[:, 0], self.sketches[:, 0])
        return type(self)(
            np.union1d(self.hashes, other.hashes),
            np.concatenate([self.sketches, other.sketches[new]]),
            self.evidence + other.evidence,
        )


@dataclass(frozen=True, eq=False)
class Relatives:
    """For each new picture, the place of an earlier one that it is related to, or NOBODY."""

    copy: np.ndarray
    by_any_clue: np.ndarray
    words: list[str]  # for the clues that found some
    evidence: Evidence  # the new pictures', ignored wherever the earlier pictures' is


def mark_seen(split: Split, trained_on: TrainedOn) -> Split:
    """The split, with the pictures that the model has seen added to `Split.seen`.

    A picture is seen if the model has trained on it, on a copy of it or on another picture of its
    group. A benchmark set's published splits stand, so in those only equal pixels count.
    """
    seen, groups, evidence = (
        np.isin(split.hashes[:, 0], trained_on.hashes),
        split.groups,
        split.evidence,
    )
    if evidence is not None:
        for earlier in trained_on.evidence:
            relatives = find_relatives(evidence, earlier)
            seen, evidence = seen | (relatives.by_any_clue != NOBODY), relatives.evidence
        covered = [e.hashes for e in trained_on.evidence if e.thumbnails is not None]
        rest = ~np.isin(
            trained_on.sketches[:, 0], np.concatenate([np.zeros(0, np.uint64), *covered])
        )
        if evidence.thumbnails is not None and rest.any():
            seen |= have_copies(evidence.thumbnails.blocks(), trained_on.sketches[rest, 1:])
        if groups is None:
            groups = find_groups(evidence, split.labels, to_cut=False).groups
    if groups is not None:
        seen = np.isin(groups, groups[seen])
    seen = seen if split.seen is None else seen | split.seen
    return dataclasses.replace(split, groups=groups, seen=seen)


def find_relatives(new: Evidence, earlier: Evidence) -> Relatives:
    """Compare each clue about the new pictures with the same clue about the earlier ones."""
    links = np.zeros((0, 3), int)
    copy = _place_of(new.hashes, earlier.hashes)
    if new.thumbnails is not None and earlier.thumbnails is not None:
        links = find_links(new.thumbnails, earlier.thumbnails)
    theirs = {_identity(clue): clue for clue in earlier.clues}
    related, words, clues = copy.copy(), dict[str, None](), []
    for clue in new.clues:
        if (other := theirs.get(_identity(clue))) is None:
            clues.append(clue)
            continue
        if clue.kind in LIKENESS:
            partner = copy.copy()
            first, second, _ = links[links[:, 2] == LIKENESS[clue.kind]].T
            partner[first] = second
            copy = partner if clue.kind == "copy" else copy
        elif clue.kind == "time":
            partner = _taken_near(new.times, earlier.times)
        else:
            partner = _with_same_key(clue, other, is_copy=copy != NOBODY)
        found = partner != NOBODY
        is_void = found & other.ignored[partner]
        clues.append(clue.ignoring(np.isin(clue.keys, clue.keys[is_void])))
        if (found & ~is_void & ((related == NOBODY) | (clue.kind == "copy"))).any():
            words[clue.words] = None
        related = np.where((related == NOBODY) & ~is_void, partner, related)
    return Relatives(copy, related, list(words), dataclasses.replace(new, clues=tuple(clues)))


def _identity(clue: Clue) -> tuple[str, str]:
    """A few pictures may make a clue seem less sure than many do, but it is the same clue."""
    family = "stem" if clue.kind == "prefix" else clue.kind.removeprefix("other_")
    return family, clue.detail


def _with_same_key(clue: Clue, other: Clue, is_copy: np.ndarray) -> np.ndarray:
    partner = np.where(clue.keys == NO_KEY, NOBODY, _place_of(clue.keys, other.keys))
    if clue.names is not None and other.names is not None:
        matched = (partner != NOBODY) & ~is_copy
        if matched.any() and np.isin(clue.names[matched], other.names).mean() >= RESTART_SHARE:
            partner[:] = NOBODY
    return partner


def _place_of(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among, kind="stable")
    places = order[np.searchsorted(among[order], values).clip(max=len(among) - 1)]
    return np.where(among[places] == values, places, NOBODY)


def _taken_near(times: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among, kind="stable")
    places = order[np.searchsorted(among[order], times - SECONDS_APART).clip(max=len(among) - 1)]
    return np.where((times > 0) & (np.abs(among[places] - times) <= SECONDS_APART), places, NOBODY)


def _thumbnail_blocks(split: Split) -> Iterator[np.ndarray]:
    if split.evidence and split.evidence.thumbnails is not None:
        return split.evidence.thumbnails.blocks()
    starts = range(0, len(split), 1024)
    return (thumbnails_of(split.images(slice(start, start + 1024))) for start in starts)
