"""NumPy archives: images and labels for each split, as `x_train` and `y_train`, and `classes`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from cifar_jax.data.sources.listing import stamp
from cifar_jax.data.sources.source import (
    SPLIT_WORDS,
    UNSPLIT,
    Part,
    Source,
    some,
    split_named,
    words_of,
)
from cifar_jax.errors import InputError

IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def read(path: Path) -> Source:
    """The splits of an .npz, whose arrays are named as `x_train` or as `train_images`."""
    version = stamp([path.resolve()])
    arrays = _arrays(path)
    classes = _classes(arrays.pop("classes", None), path)
    pairs = _pairs(list(arrays), path)
    parts = {}
    for split, (x, y) in pairs.items():
        images = _images(arrays.pop(x), f"{x} in {path}")
        labels = _labels(arrays.pop(y), len(images), classes, f"{y} in {path}")
        parts[split] = Part(images, labels, version)
    unused = [f"these arrays of {path.name} are not used: {some(arrays)}"] if arrays else []
    return Source(parts, classes, set_aside=unused)


def read_each(root: Path, files: dict[str, str]) -> Source:
    """One .npz with all the splits, or one for each. `files` has their paths under `root`."""
    sources = {split: read(root / file) for split, file in files.items()}
    first = next(iter(sources.values()))
    if len(sources) == 1:
        return first
    for split, source in sources.items():
        if len(source.parts) > 1 or source.classes != first.classes:
            raise InputError(
                f"{files[split]} must hold one split, with the same classes as the files beside "
                "it; or give one file as the source"
            )
    parts = {split: next(iter(source.parts.values())) for split, source in sources.items()}
    return Source(
        parts, first.classes, set_aside=[s for one in sources.values() for s in one.set_aside]
    )


def _pairs(names: list[str], path: Path) -> dict[str, tuple[str, str]]:
    """For each split, the names of its images and of its labels."""
    found: dict[str, tuple[list[str], list[str]]] = {}
    for name in names:
        split = split_named(name) or UNSPLIT
        words = set(words_of(name)) - set(SPLIT_WORDS.get(split, ()))
        for side, known in enumerate((IMAGE_WORDS, LABEL_WORDS)):
            if words and words <= known:
                found.setdefault(split, ([], []))[side].append(name)
    if len(found) > 1:
        found.pop(UNSPLIT, None)
    if not found:
        raise InputError(f"{path} has no x_train and y_train; its arrays are {some(names)}")
    for split, (images, labels) in found.items():
        if len(images) != 1 or len(labels) != 1:
            word = SPLIT_WORDS.get(split, ("train",))[0]
            raise InputError(
                f"{path} has {some(images + labels)}, where it needs one pair such as x_{word} "
                f"and y_{word}"
            )
    return {split: (images[0], labels[0]) for split, (images, labels) in found.items()}


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name.lower(): np.asarray(archive[name]) for name in archive.files}
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory; use a record file or a folder") from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which could run code" if "pickle" in str(error) else error
        raise InputError(
            f"cannot read {path} ({cause}); save plain arrays with np.savez"
        ) from error


def _classes(names: np.ndarray | None, path: Path) -> tuple[str, ...] | None:
    if names is None:
        return None
    if names.ndim != 1 or len(set(names.tolist())) != len(names) or not len(names):
        raise InputError(f"classes in {path} must be a list of different names")
    return tuple(_text(names).tolist())


def _images(images: np.ndarray, where: str) -> np.ndarray:
    if images.dtype != np.uint8:
        raise InputError(f"{where} is {images.dtype}; scale it to 0..255 and save it as uint8")
    shaped = images[..., None] if images.ndim == 3 else images
    if shaped.ndim != 4 or shaped.shape[3] not in (1, 3) or 0 in shaped.shape[1:]:
        raise InputError(
            f"{where} has the shape {images.shape}; it must be (images, height, width) or "
            "(images, height, width, channels), with 1 or 3 channels last"
        )
    return shaped


def _labels(
    labels: np.ndarray, count: int, classes: tuple[str, ...] | None, where: str
) -> np.ndarray:
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{where} has the shape {labels.shape}; it needs one label for each of {count:,} images"
        )
    labels = labels.reshape(count)
    if labels.dtype.kind in "US" or not count:
        return _text(labels)
    if labels.dtype.kind not in "iub":
        raise InputError(f"{where} is {labels.dtype}; labels must be whole numbers or text")
    labels = labels.astype(np.int64)
    if labels.min() < 0:
        raise InputError(f"the label {labels.min()} of {where} is out of range; count from 0")
    if classes is None:
        return labels
    if labels.max() >= len(classes):
        raise InputError(
            f"the label {labels.max()} of {where} is out of range for its {len(classes)} classes"
        )
    return np.array(classes)[labels]


def _text(names: np.ndarray) -> np.ndarray:
    return np.char.decode(names, errors="replace") if names.dtype.kind == "S" else names.astype(str)
