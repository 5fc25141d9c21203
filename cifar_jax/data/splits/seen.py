"""The one test of whether a model has seen a picture: itself, a copy, or another of its group.

Every command that gives a held-out figure asks `mark_seen`.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Self

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.images.signatures import thumbnails_of
from cifar_jax.data.splits.copies import find_links
from cifar_jax.data.splits.evidence import (
    LIKENESS,
    NO_KEY,
    SECONDS_APART,
    Clue,
    Evidence,
    joined,
    sizes_of,
)
from cifar_jax.data.splits.groups import find_groups
from cifar_jax.data.splits.sketches import CODES, CODES_TO_MATCH, have_copies, sketch

NOBODY = -1
# Signs that a split has numbered its own groups. It repeats this share of the whole names, or it
# stops before it has this share of the earlier groups.
REPEATED_NAMES, FEWER_GROUPS = 0.25, 0.75
NOTABLE_SHARE = 0.02  # of a split; a doubt about fewer of its pictures is not worth a caveat

# What is said where the evidence can be read in two ways; `{}` stands for the clue.
LEFT_OUT = (
    "Going by {}, some held-out images share a group with another split, so the figures leave "
    "them out. If those are not groups, train with data.group_by=copies."
)
NUMBERED_AGAIN = (
    "Going by {}, the splits share groups, but each split seems to number its own from the start, "
    "so no image is left out for that. If one number is one subject in every split, the figure is "
    "too high: train with data.group_by=folder, or with a pattern that finds the number."
)
ONLY_A_GUESS = (
    "Going by {}, the splits may share groups. That is only a guess, so no image is left out for "
    "it. If those are videos or subjects, the figure is too high: name them with data.group_by or "
    "data.group_column."
)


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
    evidence: Evidence  # the new pictures', trusted no further than the earlier pictures' is
    doubts: list[str]  # a caveat for each clue that could be read the other way


def mark_seen(split: Split, trained_on: TrainedOn) -> Split:
    """The split, with the pictures that the model has seen added to `Split.seen`.

    A picture is seen if the model has trained on it, on a copy of it or on another picture of its
    group. A benchmark set's published splits stand, so in those only equal pixels count.
    """
    marked, doubts = mark_seen_quietly(split, trained_on)
    for doubt in doubts:
        notice(doubt)
    return marked


def mark_seen_quietly(split: Split, trained_on: TrainedOn) -> tuple[Split, list[str]]:
    """As `mark_seen`, but the caveats are returned and not printed."""
    seen = np.isin(split.hashes[:, 0], trained_on.hashes)
    groups = sure_groups = split.groups
    doubts = []
    if (evidence := split.evidence) is not None:
        for earlier in trained_on.evidence:
            relatives = find_relatives(evidence, earlier)
            seen, evidence = seen | (relatives.by_any_clue != NOBODY), relatives.evidence
            doubts += relatives.doubts
        covered = [e.hashes for e in trained_on.evidence if e.thumbnails is not None]
        rest = ~np.isin(
            trained_on.sketches[:, 0], np.concatenate([np.zeros(0, np.uint64), *covered])
        )
        if evidence.thumbnails is not None and rest.any():
            seen |= have_copies(evidence.thumbnails.blocks(), trained_on.sketches[rest, 1:])
        if groups is None:
            grouping = find_groups(evidence, split.labels, to_cut=False)
            groups, evidence = grouping.groups, grouping.evidence
            sure = (clue.used_keys for clue in evidence.clues if not clue.is_guess)
            sure_groups = reduce(joined, sure, np.arange(len(split)))
    if sure_groups is not None:
        seen = np.isin(sure_groups, sure_groups[seen])
    seen = seen if split.seen is None else seen | split.seen
    marked = dataclasses.replace(split, groups=groups, seen=seen, evidence=evidence)
    return marked, list(dict.fromkeys(doubts))


def find_relatives(new: Evidence, earlier: Evidence) -> Relatives:
    """Compare each clue about the new pictures with the same clue about the earlier ones.

    The earlier pictures, which are usually many more, decide how far a clue is trusted.
    """
    links = np.zeros((0, 3), int)
    if new.thumbnails is not None and earlier.thumbnails is not None:
        links = find_links(new.thumbnails, earlier.thumbnails)
    theirs = {_identity(clue): clue for clue in earlier.clues}
    copy = related = _place_of(new.hashes, earlier.hashes)
    words, clues, doubts = dict[str, None](), [], list[tuple[str, str, np.ndarray]]()
    for clue in new.clues:
        if (other := theirs.get(_identity(clue))) is None:
            clues.append(clue)
            continue
        if clue.kind in LIKENESS:
            partner = np.full(len(copy), NOBODY)
            first, second, _ = links[links[:, 2] == LIKENESS[clue.kind]].T
            partner[first] = second
        elif clue.kind == "time":
            partner = _taken_near(new.times, earlier.times)
        else:
            partner = np.where(clue.keys == NO_KEY, NOBODY, _place_of(clue.keys, other.keys))
        is_void = (partner != NOBODY) & _ignored(other, theirs)[partner]
        found = (partner != NOBODY) & ~is_void
        clue = clue.ignoring(np.isin(clue.keys, clue.keys[is_void]))

        if other.is_guess:
            doubts.append((ONLY_A_GUESS, clue.words, found & (sizes_of(other.keys)[partner] > 2)))
            clue = clue if clue.is_guess else dataclasses.replace(clue, kind=other.kind)
        elif _is_numbered_again(clue, other, found & (copy == NOBODY)):
            doubts.append((NUMBERED_AGAIN, clue.words, found))
            # With keys of their own, these groups are not mistaken for any other split's either.
            own_keys = np.where(clue.keys == NO_KEY, clue.keys, clue.keys ^ new.hashes.min())
            clue = dataclasses.replace(clue, keys=own_keys)
        else:
            is_first = found & (related == NOBODY)
            related = np.where(is_first, partner, related)
            copy = related if clue.kind == "copy" else copy
            if is_first.any() or (clue.kind == "copy" and (copy != NOBODY).any()):
                words[clue.words] = None
            if clue.kind not in ("copy", "similar", "named") and _is_notable(is_first):
                doubts.append((LEFT_OUT, clue.words, is_first))
        clues.append(clue)
    said = [
        sentence.format(clue_words)
        for sentence, clue_words, where in doubts
        if sentence == LEFT_OUT or _is_notable(where & (related == NOBODY))
    ]
    return Relatives(copy, related, list(words), dataclasses.replace(new, clues=tuple(clues)), said)


def _identity(clue: Clue) -> tuple[str, str]:
    """A few pictures may make a clue seem less sure than many do, but it is the same clue."""
    family = "stem" if clue.kind in ("prefix", "word") else clue.kind.removeprefix("other_")
    return family, clue.detail


def _ignored(clue: Clue, clues: dict[tuple[str, str], Clue]) -> np.ndarray:
    """Where most pictures look alike, as plain circles do, only a true copy is a relative."""
    is_mere_likeness = clue.kind in ("similar", "scene")
    return clue.ignored | (is_mere_likeness and clues["scene", ""].ignored.mean() > 0.5)


def _is_numbered_again(clue: Clue, other: Clue, matched: np.ndarray) -> bool:
    """Whether the new pictures' `clip1` is another clip than the earlier pictures' `clip1`.

    Had the same clips been shared out frame by frame, both sides would have nearly every clip,
    and no frame's name would be on both.
    """
    if not (clue.counts_from_start and matched.any()) or clue.names is None or other.names is None:
        return False
    repeats_names = np.isin(clue.names[matched], other.names).mean() >= REPEATED_NAMES
    return bool(repeats_names or len(set(clue.keys)) <= FEWER_GROUPS * len(set(other.keys)))


def _is_notable(mask: np.ndarray) -> bool:
    return bool(mask.mean() > NOTABLE_SHARE)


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
