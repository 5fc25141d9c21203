"""`inspect`: load a source just as `train` would, and say what is in it."""

import copy
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.config import ConfigDict, checked
from cifar_jax.data.augment import preview
from cifar_jax.data.augment.symmetry import mirror_is_safe
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.data.loading import load_dataset
from cifar_jax.devices.hardware import on_accelerator
from cifar_jax.reports.pictures import sheet
from cifar_jax.run.outputs import Output

COLUMNS = 10
MAX_CLASSES_SHOWN = 30
AUGMENTED_ROWS = 4


def inspect(
    config: ConfigDict, output: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> dict[str, Any]:
    """Return the counts and faults of `config.data.source`, and draw a contact sheet.

    The sheet goes to `output`, a PNG, or else under `runs/inspect/`. Raises `InputError` if the
    source cannot be read, or if `output` exists and `overwrite` is not set.
    """
    config = checked(config)
    name = re.sub(r"\W", "_", Path(config.data.source).resolve().name)
    picture = Output.choose(output, Path("runs", "inspect", f"{name}.png"), overwrite)
    dataset = load_dataset(config.data, on_accelerator(), strict=False)
    train = dataset.splits["train"]
    may_mirror = mirror_is_safe(train)

    tiles = _samples(dataset, config.seed) + _augmented(train, config, may_mirror)
    picture.write(sheet(tiles, COLUMNS))
    return {
        "source": config.data.source,
        "classes": list(dataset.classes),
        "image_shape": list(dataset.image_shape),
        "resize": dataset.resize,
        "splits": {name: _counts(split, dataset.classes) for name, split in dataset.splits.items()},
        **dataset.facts,
        "mirror_is_safe": may_mirror,
        "contact_sheet": str(picture.path),
    }


def _counts(split: Split, classes: tuple[str, ...]) -> dict[str, Any]:
    counts = np.bincount(split.labels, minlength=len(classes)).tolist()
    return {
        "count": len(split),
        "fingerprint": split.fingerprint,
        "classes": dict(zip(classes, counts, strict=True)),
    }


def _samples(dataset: Dataset, seed: int) -> list[tuple[np.ndarray, str]]:
    """A row of training images for each class; with many classes, one image of each."""
    train = dataset.splits["train"]
    each = COLUMNS if len(dataset.classes) <= MAX_CLASSES_SHOWN else 1
    shuffled = np.random.default_rng(seed).permutation(len(train))
    blank = np.full(dataset.image_shape, 255, np.uint8), ""
    tiles = []
    for label, name in enumerate(dataset.classes[: MAX_CLASSES_SHOWN * COLUMNS]):
        images = train.images(shuffled[train.labels[shuffled] == label][:each])
        tiles += [(image, name) for image in images] + [blank] * (each - len(images))
    return tiles + [blank] * (-len(tiles) % COLUMNS)


def _augmented(train: Split, config: ConfigDict, may_mirror: bool) -> list[tuple[np.ndarray, str]]:
    """Rows that start with an image, and go on with what training would make of it."""
    augment = copy.deepcopy(config.augment)
    if augment.flip == "auto":
        augment.flip = may_mirror
    originals = train.images(np.linspace(0, len(train) - 1, AUGMENTED_ROWS).astype(int))
    repeated = np.tile(originals, (COLUMNS - 1, 1, 1, 1))
    changed = np.asarray(preview(repeated, augment, config.seed))
    tiles = []
    for row, original in enumerate(originals):
        tiles += [(original, "original")]
        tiles += [(image, "augmented") for image in changed[row::AUGMENTED_ROWS]]
    return tiles
