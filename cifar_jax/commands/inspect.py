"""`inspect`: load a source just as `train` would, and say what is in it."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.config import Config, ConfigDict, DataConfig, checked
from cifar_jax.data.augment import preview
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.data.loading import load_dataset
from cifar_jax.devices.hardware import on_accelerator
from cifar_jax.reports.pictures import sheet
from cifar_jax.runs.outputs import Output
from cifar_jax.training.resolving import flips_keep_the_class, resolve

COLUMNS = 10
MAX_CLASSES_SHOWN = 30
AUGMENTED_ROWS = 4


def inspect(
    config: ConfigDict, output: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> dict[str, Any]:
    """Load the config's data just as `train` would, describe it, and draw a contact sheet.

    Args:
        config: The settings, from `get_config`. `config.data.source` names the pictures.
        output: The contact sheet's file, a PNG. By default it goes under `runs/inspect/`.
        overwrite: Whether `output` may replace an existing file.

    Returns:
        The `classes`, each split's counts under `splits`, the faults that were found, and the
        path of the `contact_sheet`.

    Raises:
        InputError: If the source cannot be read, or `output` exists and `overwrite` is not set.

    Example:
        >>> len(cifar_jax.inspect(cifar_jax.get_config("quickstart"))["classes"])
        10
    """
    config = checked(config)
    name = re.sub(r"\W", "_", Path(config.data.source).resolve().name)
    picture = Output.choose(output, Path("runs", "inspect", f"{name}.png"), overwrite)
    dataset = load_dataset(DataConfig.of(config.data), on_accelerator(), strict=False)
    train = dataset.splits["train"]
    may_mirror = flips_keep_the_class(dataset)
    resolved = resolve(config, train.labels, lambda: may_mirror)

    tiles = _samples(dataset, config.seed) + _augmented(train, resolved)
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
    """Pick a row of training images for each class, or one image each if there are many classes."""
    train = dataset.splits["train"]
    each = COLUMNS if len(dataset.classes) <= MAX_CLASSES_SHOWN else 1
    shuffled = np.random.default_rng(seed).permutation(len(train))
    blank = np.full(dataset.image_shape, 255, np.uint8), ""
    tiles = []
    for label, name in enumerate(dataset.classes[: MAX_CLASSES_SHOWN * COLUMNS]):
        images = train.images(shuffled[train.labels[shuffled] == label][:each])
        tiles += [(image, name) for image in images] + [blank] * (each - len(images))
    return tiles + [blank] * (-len(tiles) % COLUMNS)


def _augmented(train: Split, config: Config) -> list[tuple[np.ndarray, str]]:
    """Make rows that each show a training image, followed by augmented versions of it."""
    originals = train.images(np.linspace(0, len(train) - 1, AUGMENTED_ROWS).astype(int))
    repeated = np.tile(originals, (COLUMNS - 1, 1, 1, 1))
    changed = np.asarray(preview(repeated, config.augment, config.seed))
    tiles = []
    for row, original in enumerate(originals):
        tiles += [(original, "original")]
        tiles += [(image, "augmented") for image in changed[row::AUGMENTED_ROWS]]
    return tiles
