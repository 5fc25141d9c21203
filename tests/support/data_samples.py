"""Tiny generated inputs for the data tests."""

import io
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cifar_jax.config import DataConfig
from cifar_jax.data.loading import load_dataset


def settings(source, **keys):
    return DataConfig(source=str(source), **keys)


def load(source, accelerator=False, **keys):
    return load_dataset(settings(source, **keys), accelerator)


def noise(name, shape=(8, 8, 3)):
    """Random pixels that depend only on `name`, so that a test can tell which picture it got."""
    random = np.random.default_rng(zlib.crc32(str(name).encode()))
    return random.integers(0, 256, shape, np.uint8)


def scene(name, size=(64, 48)):
    """Smooth like a photo, so that it survives resizing and JPEG."""
    return Image.fromarray(noise(name, (5, 5, 3))).resize(size, Image.Resampling.BICUBIC)


def encoded(picture, kind="png", **options):
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def plant(root, *folders, count=10, shape=(8, 8, 3)):
    """`count` PNGs in each folder; the one at path p holds `noise(p)`."""
    for folder in folders:
        for number in range(count):
            name = f"{folder}/{number}.png".lstrip("/")
            write(root / name, encoded(noise(name, shape)))
    return root


def labels_of(dataset, *splits):
    """Class names by id."""
    chosen = [dataset.splits[name] for name in splits or dataset.splits]
    return {
        str(name): dataset.classes[label]
        for split in chosen
        for name, label in zip(split.ids, split.labels, strict=True)
    }


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def fingerprints(dataset):
    return {name: split.fingerprint for name, split in dataset.splits.items()}


def real(name):
    path = Path(os.environ.get("CIFAR_JAX_DATA", ""), name)
    if "CIFAR_JAX_DATA" not in os.environ or not path.exists():
        pytest.skip(f"$CIFAR_JAX_DATA does not hold {name}")
    return path


def photo(name, side=96):
    """With detail at every scale, as a photograph has."""
    layers = [
        np.asarray(Image.fromarray(noise((name, n), (n, n, 3))).resize((side, side), 3), float)
        for n in (4, 8, 16, 32)
    ]
    return Image.fromarray(np.uint8((128 + (sum(layers) - 510) / 2).clip(0, 255)))
