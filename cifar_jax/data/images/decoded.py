"""A source's parts after decoding: what could be read, and what belongs together."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.images.store import Shape, Store, stored, stored_as_is
from cifar_jax.data.sources.source import Part, Source
from cifar_jax.data.splits.copies import copy_groups, joined
from cifar_jax.errors import InputError

# Past both of these, something is wrong with the source and not just with a few files.
MAX_SKIPPED_SHARE, ALWAYS_SKIPPABLE = 0.05, 5
NAMED_IN_NOTICES = 10


@dataclass(frozen=True, eq=False)
class Decoded:
    part: Part
    store: Store

    @cached_property
    def rows(self) -> np.ndarray:
        """The readable pictures."""
        return np.delete(np.arange(len(self.part.labels)), list(self.store.problems))

    @property
    def labels(self) -> np.ndarray:
        return self.part.labels[self.rows]

    def as_split(self, labels: np.ndarray) -> Split:
        hashes = self.store.hashes[self.rows, None]
        groups = None if self.part.groups is None else self.part.groups[self.rows]
        return Split(self.store.pixels, self.rows, labels, self.part.ids[self.rows], hashes, groups)

    @cached_property
    def copies(self) -> np.ndarray:
        """For each row of the store, a value that its copies in this part share."""
        return copy_groups(self.store.hashes, self.part.labels, self.store.thumbnails)

    @cached_property
    def inseparable(self) -> np.ndarray:
        """For each readable picture, a value shared by its copies and by its named group."""
        if self.part.groups is None:
            return self.copies[self.rows]
        return self.rows[joined(self.copies[self.rows], self.part.groups[self.rows])]


def decoded_parts(source: Source, name: str, shape: Shape, resize: str) -> dict[str, Decoded]:
    def store(split: str, part: Part) -> Store:
        if source.published and getattr(part.pictures, "shape", ())[1:] == shape:
            return stored_as_is(part.pictures)
        home = Path(name).resolve() if Path(name).exists() else name
        made = stored(f"{home} {split}", part, shape, resize)
        return dataclasses.replace(made, thumbnails=None) if source.published else made

    return {split: Decoded(part, store(split, part)) for split, part in source.parts.items()}


def copies_across(parts: dict[str, Decoded]) -> dict[str, np.ndarray]:
    """For each row of each part's store, a value that its copies in any part share."""
    if len(parts) == 1:
        return {name: part.copies for name, part in parts.items()}
    hashes = [part.store.hashes for part in parts.values()]
    small = [part.store.thumbnails for part in parts.values() if part.store.thumbnails is not None]
    labels = np.concatenate([part.part.labels for part in parts.values()])
    groups = copy_groups(np.concatenate(hashes), labels, np.concatenate(small) if small else None)
    return dict(zip(parts, np.split(groups, np.cumsum(list(map(len, hashes)))[:-1]), strict=True))


def report_skipped(
    source: Source, parts: dict[str, Decoded], name: str, strict: bool
) -> list[dict[str, str]]:
    """Name what was left out, and refuse a source where that is much."""
    skipped = list(source.skipped)
    for part in parts.values():
        ids = part.part.ids
        skipped += [
            {"path": str(ids[row]), "reason": why} for row, why in part.store.problems.items()
        ]
    if not skipped:
        return skipped
    total = len(skipped) + sum(len(part.rows) for part in parts.values())
    too_many = len(skipped) > max(ALWAYS_SKIPPABLE, MAX_SKIPPED_SHARE * total)
    if (strict and too_many) or not all(len(part.rows) for part in parts.values()):
        raise InputError(
            f"{len(skipped):,} of the {total:,} images of {name} cannot be used, such as "
            f"{skipped[0]['path']} ({skipped[0]['reason']}); repair or remove them"
            + ("; `cifar-jax inspect` lists them all" if strict and too_many else "")
        )
    if strict:
        for item in skipped[:NAMED_IN_NOTICES]:
            notice(f"skipped {item['path']}: {item['reason']}")
        notice(f"skipped {len(skipped):,} of {total:,} images")
    return skipped
