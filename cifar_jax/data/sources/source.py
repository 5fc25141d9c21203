"""What a source holds, before any picture is decoded or any split is cut."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cifar_jax.errors import InputError

UNSPLIT = "all"  # the one part of a source that brings no splits

SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
FILLER_WORDS = {"", "data", "images", "imgs", "photos", "pictures", "split"}
# Names, in the form that `plain` gives, for pictures that have no class.
UNLABELLED_NAMES = {
    "unlabeled",
    "unlabelled",
    "nolabel",
    "nolabels",
    "unannotated",
    "untagged",
    "unsorted",
}


@dataclass(frozen=True, eq=False)
class Part:
    """One of the source's own splits."""

    pictures: Any  # has a length, and its slices hold paths, bytes or uint8 arrays
    labels: np.ndarray  # class names, or whole numbers where the source has no names
    stamp: str  # changes whenever a picture may have
    paths: np.ndarray | None = None  # relative to the source, for pictures that are files
    groups: np.ndarray | None = None  # the text of `data.group_column`; "" where a row has none
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # a table's other columns, as text

    @property
    def ids(self) -> np.ndarray:
        count = len(self.labels)
        return np.arange(count).astype(f"U{len(str(count))}") if self.paths is None else self.paths


@dataclass(frozen=True, eq=False)
class Source:
    """What a source holds, once its labels and splits are understood. Nothing is decoded yet."""

    parts: dict[str, Part]  # any of `train`, `validation` and `test`, or UNSPLIT alone
    classes: tuple[str, ...] | None = None  # if the source lists them itself
    skipped: list[dict[str, str]] = field(default_factory=list)  # faults: `path` and `reason`
    layout: str = ""  # how the files were understood, in words
    published: bool = False  # a benchmark set, which is not searched for near copies
    set_aside: list[str] = field(default_factory=list)  # what is left out on purpose, in sentences


def words_of(name: str) -> list[str]:
    """`train_labels`, `TrainLabels` and `Train labels 2` are all train, labels."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def plain(name: str) -> str:
    """In lower case, without spaces or punctuation: `File name` and `file_name` are `filename`."""
    return re.sub(r"[\W_]", "", name.casefold())


def split_named(name: str, only: bool = False) -> str | None:
    """The split that `Train`, `valset` or `tux_test` names. With `only`, `test tube` names none."""
    words = {word.removesuffix("set") for word in words_of(name)} - FILLER_WORDS
    found = [split for split, spellings in SPLIT_WORDS.items() if words.intersection(spellings)]
    return found[0] if len(found) == 1 and not (only and len(words) > 1) else None


def one_for_each_split(names: Iterable[str], where: object) -> dict[str, str]:
    """These files or folders by the split that each is named for; UNSPLIT if it is alone."""
    by_split: dict[str, list[str]] = {}
    for name in names:
        by_split.setdefault(split_named(name) or UNSPLIT, []).append(name)
    rivals = next((names for names in by_split.values() if len(names) > 1), None)
    if rivals or (UNSPLIT in by_split and len(by_split) > 1):
        rivals = rivals or [names[0] for names in by_split.values()]
        raise InputError(
            f"the layout of {where} is ambiguous: it has {some(rivals)}; give one of them as the "
            "source, or keep one each for train, val and test"
        )
    return {split: name for split, (name,) in by_split.items()}


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted without regard to case, and with runs of digits as numbers: 1, 2, 10, a, B."""

    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"(\d+)", name.casefold())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name

    return sorted(names, key=key)


def some(names: Iterable[Any], most: int = 5) -> str:
    """The first few names, for a message."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(f"'{name}'" for name in listed[:most]) + rest


def distinct_names(classes: list[str]) -> tuple[str, ...]:
    """The classes, each with its number if two share a name: ImageNet has two kinds of crane."""
    if len(set(classes)) == len(classes):
        return tuple(classes)
    return tuple(f"{number} {name}" for number, name in enumerate(classes))
