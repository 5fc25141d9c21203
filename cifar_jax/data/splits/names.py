"""Clues to the groups in how the pictures' file names start."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cifar_jax.data.splits import subjects
from cifar_jax.data.splits.evidence import (
    FEWEST_GROUPS,
    NO_KEY,
    Clue,
    first_with_same,
    keys_of,
    sizes_of,
)
from cifar_jax.data.splits.metadata import stem_of, subfolders_of
from cifar_jax.data.splits.subjects import MANY_GROUPS, NEARLY_ALL, SUBJECTS

LARGEST_WORD_GROUP = 30  # `anna_1` to `anna_9` may be one person; 200 `IMG_` names are not.
EVEN_STEPS = 0.6  # At least this share of a video's frames are numbered one step apart.

SEPARATORS = re.compile(r"[\W_]+|(?<=\d)(?=[a-z]$)")  # The second parts `0001a` into two words.
RUN_TOGETHER = re.compile(r"(?:[a-z]*[g-z][a-z]*\d+){2,3}")  # `p12s3`, but no hexadecimal id
FRAME_FIRST = re.compile(rf"((?:frame|slice|patch|tile) ?\d+) (.*(?:{'|'.join(SUBJECTS)}).*)")
YEAR_OR_MONTH = re.compile(r"[^\d]*(?:19|20)\d\d(?: ?[01]\d)?")
DATE = re.compile(r"(?<!\d)(?:19|20)\d\d ?[01]\d ?[0-3]\d$")

Words = list[str]


def name_clues(paths: Sequence[str], labels: Sequence[str], classes: np.ndarray) -> Iterator[Clue]:
    """A clue for each of four ways to cut the names short.

    For `site1_patient12_slice3`, the stem is all before the last number, `site1_patient12`. The
    prefixes end at the first and at the second number, and the word is all before the first.
    """
    words = _without_class([_words(stem_of(path)) for path in paths], labels)
    names = keys_of(" ".join(name) for name in words)
    words = _as_originals(words, labels)
    numbers = [[n for n, word in enumerate(name) if not word.isalpha()] for name in words]
    homes = keys_of(f"{c} {subfolders_of(p, c)[0]}" for p, c in zip(paths, labels, strict=True))
    is_repeated = homes != homes[first_with_same(names)]
    ends = {
        "stem": [places[-1] if len(places) > 1 else 0 for places in numbers],
        "second": [places[1] + 1 if len(places) > 1 else 0 for places in numbers],
        "first": [places[0] + 1 if places else 0 for places in numbers],
        "word": [places[0] if places else 0 for places in numbers],
    }
    for level, stops in ends.items():
        starts = [" ".join(name[:stop]) for name, stop in zip(words, stops, strict=True)]
        endings = [" ".join(name[stop:]) for name, stop in zip(words, stops, strict=True)]
        keys = keys_of(starts)
        if not keys.any() or _are_years(starts):
            continue
        # Where folders hold equal names, as `cat/1.jpg` and `dog/1.jpg`, each numbers its own.
        keys = np.where(np.isin(keys, keys[is_repeated]) & (keys != NO_KEY), keys ^ homes, keys)
        if level == "word":
            clue = _word_clue(keys, endings, classes)
        else:
            is_sure = _are_subjects(starts, endings, keys, classes, is_stem=level == "stem")
            kind = "stem" if is_sure else "prefix"
            clue = Clue.of(kind, keys, level, names, subjects.count_from_start(starts))
        yield clue.ignoring(subjects.names_a_class(keys, classes))


def _are_years(starts: list[str]) -> bool:
    """Whether the starts are such as `2007` or `Screenshot 2023-01`, which make no group."""
    share = np.mean([bool(YEAR_OR_MONTH.fullmatch(start)) for start in starts])
    return bool(share >= NEARLY_ALL) and not subjects.mention(starts, SUBJECTS)


def _are_subjects(
    starts: list[str], endings: list[str], keys: np.ndarray, classes: np.ndarray, is_stem: bool
) -> bool:
    """Whether these starts of the names surely stand for subjects, or only may.

    They do if they say so, as `slide3` does. Otherwise the same endings must follow many of them,
    as `_1` and `_2` or `_left` and `_right` do, and as times and serial numbers do not.
    """
    keyed = keys != NO_KEY
    are_shared = (subjects.sizes_in_class(keys, classes)[keyed] > 1).mean() > 0.25
    if subjects.mention(starts, SUBJECTS):
        return bool(is_stem or are_shared)
    if subjects.are_containers(starts) or np.mean([bool(DATE.search(s)) for s in starts]) > 0.5:
        return False
    endings_recur = (sizes_of(keys_of(endings)[keyed]) > 1).mean() > 0.5
    return bool(
        are_shared and endings_recur and (is_stem or subjects.foretell_the_class(keys, classes))
    )


def _word_clue(keys: np.ndarray, endings: list[str], classes: np.ndarray) -> Clue:
    """The words before the numbers, if they seem to name a few videos, or many small groups."""
    sizes = sizes_of(keys)
    shared = (keys != NO_KEY) & (sizes > 1)
    in_one_class = shared & (subjects.sizes_in_class(keys, classes) == sizes)
    is_first = first_with_same(keys) == np.arange(len(keys))
    has_several = np.bincount(classes, in_one_class & is_first)[classes] >= FEWEST_GROUPS
    videos = in_one_class & has_several
    if videos.any() and _go_in_even_steps(keys[videos], list(itertools.compress(endings, videos))):
        large = (sizes > LARGEST_WORD_GROUP) & ~videos
        return Clue.of("word", keys, "word").ignoring(large)
    small = shared & (sizes <= LARGEST_WORD_GROUP)
    return Clue.of("prefix", keys, "word").ignoring(~small | (len(set(keys[small])) < MANY_GROUPS))


def _go_in_even_steps(keys: np.ndarray, endings: list[str]) -> bool:
    """Whether the numbers that follow each key go up as those of a video's frames do."""
    numbers = (int("0" + re.sub(r"\D", "", ending)) for ending in endings)
    frames = sorted(zip(keys.tolist(), numbers, strict=True))
    steps = Counter(b - a for (key, a), (same, b) in itertools.pairwise(frames) if key == same)
    return max(steps.values()) >= EVEN_STEPS * steps.total()


def _words(name: str) -> Words:
    """The words of a name, with a subject before its frame: `frame3_video7` is video7, frame3."""
    words: Words = []
    for word in filter(None, SEPARATORS.split(name.casefold())):
        words += re.findall(r"[a-z]+\d+", word) if RUN_TOGETHER.fullmatch(word) else [word]
    if match := FRAME_FIRST.fullmatch(" ".join(words)):
        return f"{match[2]} {match[1]}".split()
    return words


def _without_class(names: list[Words], labels: Sequence[str]) -> list[Words]:
    """If the names start or end with their class, as `12_cat` does, leave that out."""
    spelled = {label: _words(label) for label in set(labels)}
    pairs = [(name, spelled[label]) for name, label in zip(names, labels, strict=True)]
    if np.mean([name[: len(label)] == label for name, label in pairs]) >= NEARLY_ALL:
        return [name[len(label) :] for name, label in pairs]
    if np.mean([name[len(name) - len(label) :] == label for name, label in pairs]) >= NEARLY_ALL:
        return [name[: len(name) - len(label)] for name, label in pairs]
    return names


def _as_originals(names: list[Words], labels: Sequence[str]) -> list[Words]:
    """Read `aug_IMG_1` as `IMG_1`, if its class has a picture of that name."""
    known = {(label, *name) for name, label in zip(names, labels, strict=True)}

    def original(name: Words, label: str) -> Words:
        leading = len(list(itertools.takewhile(str.isalpha, name[:-1])))
        rests = (name[start:] for start in range(leading, 0, -1))
        return next((rest for rest in rests if (label, *rest) in known), name)

    return list(map(original, names, labels))
