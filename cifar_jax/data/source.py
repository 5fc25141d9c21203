"""What a source holds, before any picture is decoded or any split is cut."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

UNSPLIT = "all"  # the one part of a source that brings no splits

SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True, eq=False)
class Part:
    """One of the source's own splits."""

    pictures: Any  # has a length, and its slices hold paths or uint8 arrays
    labels: np.ndarray  # class names, or whole numbers where the source has no names
    stamp: str  # changes whenever a picture may have
    paths: np.ndarray | None = None  # relative to the source, for pictures that are files
    groups: np.ndarray | None = None  # pictures that share a value must share a split

    @property
    def ids(self) -> np.ndarray:
        count = len(self.labels)
        return np.arange(count).astype(f"U{len(str(count))}") if self.paths is None else self.paths


@dataclass(frozen=True, eq=False)
class Source:
    parts: dict[str, Part]  # any of `train`, `validation` and `test`, or UNSPLIT alone
    classes: tuple[str, ...] | None = None  # if the source lists them itself
    skipped: list[dict[str, str]] = field(default_factory=list)  # each a `path` and a `reason`
    published: bool = False  # a benchmark set: kept at its size, and not searched for near copies


def split_named(name: str) -> str | None:
    """The split that a name such as `Train`, `seg_test` or `validation set` stands for."""
    words = {word.removesuffix("set") for word in re.findall(r"[a-z]+", name.lower())}
    found = [split for split, spellings in SPLIT_WORDS.items() if words.intersection(spellings)]
    return found[0] if len(found) == 1 else None


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted without regard to case, and with runs of digits as numbers: 1, 2, 10, a, B."""

    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"(\d+)", name.casefold())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name

    return sorted(names, key=key)


def some(names: Iterable[Any], most: int = 5) -> str:
    """The first few names, for a message."""
    listed = [f"'{name}'" for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
