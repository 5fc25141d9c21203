"""A source's parts after decoding: at which size and scale, and what could not be read."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.console import notice
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.images.depth import choose_range
from cifar_jax.data.images.sizing import choose_shape, survey
from cifar_jax.data.images.store import Store, stored, stored_as_is
from cifar_jax.data.sources.source import Part, Source
from cifar_jax.errors import InputError

# Past both of these, something is wrong with the source and not just with a few files.
MAX_SKIPPED_SHARE, ALWAYS_SKIPPABLE = 0.05, 5
NAMED_IN_NOTICES = 10


@dataclass(frozen=True, eq=False)
class Decoded:
    """One part of a source, with its pictures decoded."""

    part: Part
    store: Store

    @cached_property
    def rows(self) -> np.ndarray:
        """The readable pictures."""
        return np.delete(np.arange(len(self.part.labels)), list(self.store.problems))

    @property
    def labels(self) -> np.ndarray:
        return self.part.labels[self.rows]


def decoded_parts(source: Source, name: str, image_format: ImageFormat) -> dict[str, Decoded]:
    """Each part of the source called `name`, with its pictures in the given format."""

    def store(split: str, part: Part) -> Store:
        if source.published and getattr(part.pictures, "shape", ())[1:] == image_format.shape:
            return stored_as_is(part.pictures)
        home = Path(name).resolve() if Path(name).exists() else name
        made = stored(f"{home} {split}", part, image_format)
        return dataclasses.replace(made, thumbnails=None) if source.published else made

    return {split: Decoded(part, store(split, part)) for split, part in source.parts.items()}


def choose_format(source: Source, data: DataConfig, accelerator: bool) -> ImageFormat:
    """The format that suits the training pictures, which is printed. A test split has no say."""
    split, part = next(iter(source.parts.items()))
    shapes = survey(part.pictures)
    height, width, channels = choose_shape(shapes, data, accelerator)
    chosen = ImageFormat((height, width, channels), data.resize)
    if source.published:
        return chosen

    # The survey read only some headers. Decoding shows every picture's colours and depth.
    training = dataclasses.replace(source, parts={split: part})
    store = decoded_parts(training, data.source, chosen)[split].store
    if data.channels is None and store.coloured.any():
        channels = 3
    chosen = ImageFormat((height, width, channels), data.resize, choose_range(store.extremes))
    how = "as they are" if (shapes[:, :2] == (height, width)).all() else f"by {data.resize}"
    kind = "grey" if channels == 1 else "colour"
    notice(f"images: {height} high, {width} wide, {kind}, {how} (data.image_size, data.resize)")
    if chosen.value_range:
        notice(
            "deep images: the values {:g} to {:g} become black to white".format(*chosen.value_range)
        )
    return chosen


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
