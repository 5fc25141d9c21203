"""Clues to the groups in how the pictures were filed: subfolders, and a table's columns."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cifar_jax.data.sources.source import plain, split_named, words_of
from cifar_jax.data.splits import subjects
from cifar_jax.data.splits.evidence import Clue, keys_of, sizes_of
from cifar_jax.data.splits.subjects import LOOSE_SUBJECTS, MANY_GROUPS, NEARLY_ALL, SUBJECTS

# Words in a column's heading: those that may follow a subject's, and those that rule one out.
ID_WORDS = frozenset(
    {"id", "uid", "uuid", "no", "nr", "num", "number", "code", "key", "index", "idx", "instance"}
    | {"name", "file", "filename", "path", "image"}
)
NOT_SUBJECTS = frozenset(
    {"class", "label", "category", "target", "species", "annotator", "type", "fold", "frame"}
    | {"age", "sex", "gender", "width", "height", "size", "count", "score", "anatom", "x", "y"}
    | {"xmin", "xmax", "ymin", "ymax", "roi", "slice"}
)
# What stands in a cell whose value nobody knows, once its punctuation is gone; and also -1.
UNKNOWN = frozenset({"", "na", "nan", "null", "none", "unknown", "unk", "missing"})


def folder_clues(
    paths: Sequence[str], labels: Sequence[str], classes: np.ndarray
) -> Iterator[Clue]:
    """A clue for each depth of the subfolders, the deepest first.

    The class's own folder is no part of a key, so `sick/anna/` and `well/anna/` are one group.
    """
    below, in_class = zip(*map(subfolders_of, paths, labels), strict=True)
    if not any(below):
        return
    names = keys_of("/".join((*each, stem_of(p))) for each, p in zip(below, paths, strict=True))
    for depth in (None, 2, 1):
        if depth is None or depth < max(map(len, below)):
            texts = ["/".join(folders[:depth]) for folders in below]
            keys = keys_of(texts)
            # Outside class folders, a folder may as well hold a class, or a day's uploads.
            is_sure = not subjects.are_containers(texts) and (
                np.mean(in_class) > 0.5
                or subjects.mention(texts, SUBJECTS)
                or _are_many_and_foretell(keys, classes)
            )
            kind = "folder" if is_sure else "other_folder"
            clue = Clue.of(kind, keys, str(depth), names, subjects.count_from_start(texts))
            yield clue.ignoring(sizes_of(keys) >= NEARLY_ALL * len(paths))  # a mere wrapper


def outermost_folders(paths: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """The keys for `data.group_by=folder`: the first subfolder that tells pictures apart."""
    below = [folders for folders, _ in map(subfolders_of, paths, labels)]
    shared = posixpath.commonprefix([folders for folders in below if folders])
    return keys_of("/".join(folders[: len(shared) + 1]) for folders in below)


def column_clues(columns: Mapping[str, np.ndarray], classes: np.ndarray) -> Iterator[Clue]:
    """A clue for each column that is headed as a patient's would be, or whose values repeat so."""
    for heading, values in columns.items():
        words = words_of(heading)
        if words and words[-1] not in SUBJECTS | ID_WORDS:  # `patientid` is patient, id.
            words[-1:] = filter(None, re.split("(id)$", words[-1]))
        if NOT_SUBJECTS.intersection(words):
            continue
        cells = [cell if _is_known(cell) else "" for cell in values.tolist()]
        keys = keys_of(cells)
        # `source_video_id` is about videos, but `patient_position` is not about patients.
        topic = next((word for word in reversed(words) if word not in ID_WORDS), "")
        is_telling = len(set(keys)) >= MANY_GROUPS or subjects.foretell_the_class(keys, classes)
        if topic in SUBJECTS or (topic in LOOSE_SUBJECTS and is_telling):
            yield Clue.of("column", keys, heading)
        elif "index" not in words:
            yield _clue_from_values(heading, cells, keys, classes, is_id="id" in words)


def subfolders_of(path: str, label: str) -> tuple[tuple[str, ...], bool]:
    """The folders below the class's own, and whether the path has such a folder at all."""
    folders = unicodedata.normalize("NFC", path).split("/")[:-1]
    in_class = label in folders
    below = folders[folders.index(label) + 1 :] if in_class else folders
    return tuple(
        name for name in below if not split_named(name, only=True) or not name.isalpha()
    ), in_class


def stem_of(path: str) -> str:
    """A file's name, without its folders and its suffix."""
    return posixpath.splitext(path.rpartition("/")[2])[0]


def _clue_from_values(
    heading: str, cells: list[str], keys: np.ndarray, classes: np.ndarray, is_id: bool
) -> Clue:
    """Repeated values are subjects if they are codes and foretell the class; a guess if either."""
    repeats = subjects.repeats_of(keys)
    are_codes = is_id or all(re.search(r"[^\W\d].*\d", cells[place]) for place in repeats[:100])
    foretell = _are_many_and_foretell(keys, classes)
    is_likely = (
        (are_codes or foretell)
        and len(set(keys[repeats])) >= MANY_GROUPS // 2
        and subjects.names_a_class(keys, classes).mean() <= 0.5
    )
    kind = "column" if is_likely and are_codes and foretell else "other_column"
    return Clue.of(kind, keys, heading).ignoring(np.full(len(keys), not is_likely))


def _are_many_and_foretell(keys: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the keys are many, and each lies within a class without being another name for it."""
    return bool(
        len(set(keys)) >= MANY_GROUPS
        and subjects.foretell_the_class(keys, classes)
        and subjects.names_a_class(keys, classes).mean() <= 0.5
    )


def _is_known(cell: str) -> bool:
    return plain(cell) not in UNKNOWN and cell not in ("-1", "-1.0")
