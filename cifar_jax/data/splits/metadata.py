"""Clues to the groups in what people write about their pictures: folders, names and columns."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cifar_jax.data.sources.source import split_named, words_of
from cifar_jax.data.splits.evidence import NO_KEY, Clue, first_with_same, keys_of, sizes_of

NEARLY_ALL = 0.9
MANY_GROUPS = 10
LARGEST_WORD_GROUP = 30  # `anna_1` to `anna_9` may be one person; 200 `IMG_` names are not.

# Folders and names such as `batch3` often only keep a download's parts apart.
CONTAINER = re.compile(r"(batch|part|shard|chunk|fold|images?|imgs?|data|set)[\W_]?\d+$")
SEPARATORS = re.compile(r"[\W_]+")
RUN_TOGETHER = re.compile(r"(?:[a-z]*[g-z][a-z]*\d+){2,3}")  # `p12s3`, but no hexadecimal id

# Words in a column's heading: things that several pictures are taken of, and things that are not.
SUBJECTS = frozenset(
    {"patient", "subject", "person", "participant", "individual", "animal", "plant", "specimen"}
    | {"lesion", "case", "study", "exam", "series", "slide", "scan", "mrn", "writer", "group"}
    | {"video", "clip", "scene", "sequence", "seq", "burst", "session", "track", "event", "site"}
    | {"observation", "object", "product", "item", "location", "original", "parent"}
)
NOT_SUBJECTS = frozenset(
    {"class", "label", "category", "target", "species", "annotator", "type", "fold", "frame"}
    | {"age", "sex", "gender", "width", "height", "size", "count", "score", "anatom", "x", "y"}
    | {"x1", "x2", "y1", "y2", "xmin", "xmax", "ymin", "ymax", "roi", "slice", "index", "name"}
)


def folder_clues(paths: Sequence[str], labels: Sequence[str]) -> Iterator[Clue]:
    """A clue for each depth of the subfolders, the deepest first.

    The class's own folder is no part of a key, so `sick/anna/` and `well/anna/` are one group.
    """
    below, in_class = zip(*map(_subfolders, paths, labels), strict=True)
    if not any(below):
        return
    names = keys_of("/".join((*folders, _stem(p))) for folders, p in zip(below, paths, strict=True))
    for depth in (None, 2, 1):
        if depth is None or depth < max(map(len, below)):
            texts = ["/".join(folders[:depth]) for folders in below]
            is_sure = np.mean(in_class) > 0.5 and not _are_containers(texts)
            clue = Clue.of(
                "folder" if is_sure else "other_folder", keys_of(texts), str(depth), names
            )
            yield clue.ignoring(sizes_of(clue.keys) >= NEARLY_ALL * len(paths))  # a mere wrapper


def outermost_folders(paths: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """The keys for `data.group_by=folder`: the first subfolder that tells pictures apart."""
    below = [folders for folders, _ in map(_subfolders, paths, labels)]
    shared = posixpath.commonprefix([folders for folders in below if folders])
    return keys_of("/".join(folders[: len(shared) + 1]) for folders in below)


def name_clues(paths: Sequence[str], labels: Sequence[str], classes: np.ndarray) -> Iterator[Clue]:
    """Clues from how the file names start.

    For `site1_patient12_slice3`, the stem is all before the last number, `site1_patient12`. The
    prefixes end at the first and at the second number, and the word is all before the first.
    """
    words = _without_class([_words(_stem(path)) for path in paths], labels)
    numbers = [[n for n, word in enumerate(name) if not word.isalpha()] for name in words]
    names = keys_of(" ".join(name) for name in words)
    homes = keys_of(f"{c} {_subfolders(p, c)[0]}" for p, c in zip(paths, labels, strict=True))
    is_repeated = homes != homes[first_with_same(names)]
    ends = {
        "stem": [places[-1] if len(places) > 1 else 0 for places in numbers],
        "second": [places[1] + 1 if len(places) > 1 else 0 for places in numbers],
        "first": [places[0] + 1 if places else 0 for places in numbers],
        "word": [places[0] if places else 0 for places in numbers],
    }
    for level, stops in ends.items():
        texts = [" ".join(name[:stop]) for name, stop in zip(words, stops, strict=True)]
        keys = keys_of(texts)
        # Where folders hold equal names, as `cat/1.jpg` and `dog/1.jpg`, each numbers its own.
        keys = np.where(np.isin(keys, keys[is_repeated]) & (keys != NO_KEY), keys ^ homes, keys)
        is_stem = level == "stem" and not _are_containers(texts)
        clue = Clue.of("stem" if is_stem else "prefix", keys, level, names)
        clue = clue.ignoring(_names_a_class(keys, classes))
        if level == "word":
            sizes = sizes_of(keys)
            usable = (sizes <= LARGEST_WORD_GROUP) & (keys != NO_KEY)
            is_plausible = len(set(keys[usable & (sizes > 1)])) >= MANY_GROUPS
            clue = clue.ignoring(~usable | (not is_plausible))
        if keys.any():
            yield clue


def column_clues(columns: Mapping[str, np.ndarray], classes: np.ndarray) -> Iterator[Clue]:
    """A clue for each column that is headed as a patient's would be, or whose values repeat so."""
    for heading, values in columns.items():
        words = set(words_of(heading)) | {re.sub("id$", "", word) for word in words_of(heading)}
        keys = keys_of(values.tolist())
        is_subject = bool(words & SUBJECTS) and not words & (NOT_SUBJECTS - {"name", "index"})
        if is_subject:
            yield Clue.of("column", keys, heading)
        elif not words & (NOT_SUBJECTS - {"name"}):
            is_likely = _repeats_like_a_subject(values, keys, classes, "id" in words)
            yield Clue.of("other_column", keys, heading).ignoring(np.full(len(keys), not is_likely))


def _repeats_like_a_subject(
    values: np.ndarray, keys: np.ndarray, classes: np.ndarray, is_id: bool
) -> bool:
    """Many values that each cover a few pictures, and are codes or else foretell the class."""
    repeats = np.flatnonzero((first_with_same(keys) != np.arange(len(keys))) & (keys != NO_KEY))
    if len(set(keys[repeats])) < MANY_GROUPS // 2 or _names_a_class(keys, classes).mean() > 0.5:
        return False
    are_codes = all(re.search(r"[^\W\d].*\d", value) for value in values[repeats[:100]].tolist())
    by_chance = np.square(np.bincount(classes) / len(classes)).sum()
    agreement = np.mean(classes[repeats] == classes[first_with_same(keys)[repeats]])
    foretell = len(set(keys)) >= 2 * MANY_GROUPS and agreement > 1 - (1 - by_chance) / 4
    return bool(is_id or are_codes or foretell)


def _names_a_class(keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Where a key is only another name for a class, or is shared by nearly all the pictures."""
    in_class = sizes_of(keys ^ classes.astype(np.uint64))
    is_class = in_class >= NEARLY_ALL * np.maximum(sizes_of(classes), sizes_of(keys))
    return np.isin(keys, keys[is_class]) | (sizes_of(keys) >= NEARLY_ALL * len(keys))


def _subfolders(path: str, label: str) -> tuple[tuple[str, ...], bool]:
    """The folders below the class's own, and whether the path has such a folder at all."""
    folders = unicodedata.normalize("NFC", path).split("/")[:-1]
    in_class = label in folders
    below = folders[folders.index(label) + 1 :] if in_class else folders
    return tuple(
        name for name in below if not split_named(name, only=True) or not name.isalpha()
    ), in_class


def _stem(path: str) -> str:
    return posixpath.splitext(path.rpartition("/")[2])[0]


def _words(name: str) -> list[str]:
    words: list[str] = []
    for word in SEPARATORS.split(name.casefold()):
        words += re.findall(r"[a-z]+\d+", word) if RUN_TOGETHER.fullmatch(word) else [word]
    return [word for word in words if word]


def _without_class(names: list[list[str]], labels: Sequence[str]) -> list[list[str]]:
    """If the names start or end with their class, as `12_cat` does, leave that out."""
    spelled = {label: _words(label) for label in set(labels)}
    pairs = [(name, spelled[label]) for name, label in zip(names, labels, strict=True)]
    if np.mean([name[: len(label)] == label for name, label in pairs]) >= NEARLY_ALL:
        return [name[len(label) :] for name, label in pairs]
    if np.mean([name[len(name) - len(label) :] == label for name, label in pairs]) >= NEARLY_ALL:
        return [name[: len(name) - len(label)] for name, label in pairs]
    return names


def _are_containers(texts: Sequence[str]) -> bool:
    return all(CONTAINER.search(text.casefold()) for text in set(texts) if text)
