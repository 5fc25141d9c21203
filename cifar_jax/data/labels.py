"""Labels: find the classes, number them, and replace labels from a file or with random noise."""

import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.sources.source import natural_order, some
from cifar_jax.data.sources.table_columns import LABEL_HEADINGS
from cifar_jax.data.sources.table_formats import TABLE_SUFFIXES
from cifar_jax.data.sources.table_rows import FILE_HEADINGS, read_table
from cifar_jax.errors import InputError
from cifar_jax.files import from_csv


def training_classes(
    labels: np.ndarray, listed: Sequence[str] | None, name: str
) -> tuple[str, ...]:
    """Return the class names: those `listed` by the source, or else the sorted training labels.

    Raises InputError, which names the source as `name`, if there is only one class or a numeric
    label is far out of range.
    """
    values, counts = np.unique(labels, return_counts=True)
    found = values.tolist()
    if len(found) < 2:
        raise InputError(
            f"{name} has only one class to train on, {some(found)}; a classifier needs two or more"
        )
    if labels.dtype.kind in "iu" and found[-1] >= 2 * len(found):
        raise InputError(
            f"the label {found[-1]} in {name} is out of range, as there are only {len(found)} "
            "different labels; correct it, or number the classes from 0"
        )
    if 0 < (counts == 1).sum() < len(found):
        notice(f"the class {some(values[counts == 1])} has only one image; is it a mistake?")
    return tuple(listed or natural_order(map(str, found)))


def numbered(labels: np.ndarray, classes: Sequence[str], where: str, owner: str) -> np.ndarray:
    """Convert class names to int32 indices into `classes`.

    Raises InputError for a label that is not among them. Its message says `where` the labels are
    from, and names the `owner` of the classes.
    """
    found, inverse = np.unique(labels, return_inverse=True)
    names, indices = [str(name) for name in found], {name: i for i, name in enumerate(classes)}
    if unknown := [name for name in names if name not in indices]:
        raise InputError(
            f"{where} has the class {some(unknown)}, which is not among {owner} classes "
            f"({some(classes)}); correct the label or remove those images"
        )
    return np.array([indices[name] for name in names], np.int32)[inverse]


def noisy(labels: np.ndarray, classes: int, share: float, seed: int) -> np.ndarray:
    """Redraw a `share` of the labels uniformly from all classes. Some draw the class they had."""
    random = np.random.RandomState(seed)  # Unlike Generator, it draws alike in every NumPy version.
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    labels = labels.copy()
    labels[chosen] = random.randint(classes, size=len(chosen), dtype=np.int32)
    return labels


def labels_from(name: str, train: Split, ids: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Return the labels of `train` according to the file `name`, as in `data.label_file`.

    `ids` lists all the images from which `train` was cut. An image that a table leaves out keeps
    its label. Raises InputError if the file cannot be read or does not fit the images.
    """
    path, array = _path_and_array(name)
    if path.suffix.lower().removeprefix(".") in TABLE_SUFFIXES:
        given = _from_table(path, ids)
        if unused := len(given.keys() - set(train.ids.tolist())):
            notice(f"rows of {path} for images outside the training split, not used: {unused:,}")
        names = np.array(classes)[train.labels].tolist()
        labels = np.array(list(map(given.get, train.ids.tolist(), names)))
    else:
        labels = _from_array(path, array, ids)[train.ids.astype(int)]
    return numbered(_named(labels, classes), classes, str(path), "the training")


def file_digest(name: str) -> str:
    """Return the SHA-256 of a `data.label_file`. Raises InputError if it does not exist."""
    return hashlib.sha256(_path_and_array(name)[0].read_bytes()).hexdigest()


def _path_and_array(name: str) -> tuple[Path, str | None]:
    file, colon, array = name.rpartition(".npz:")
    path = Path(f"{file}.npz" if colon else name).expanduser()
    if not path.is_file():
        raise InputError(f"data.label_file: {path} does not exist")
    return path, array if colon else None


def _named(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Convert class indices to names, unless the class names are themselves numbers."""
    if labels.dtype.kind not in "iu" or any(name.isdecimal() for name in classes):
        return labels
    return np.array([classes[n] if 0 <= n < len(classes) else str(n) for n in labels.tolist()])


def _from_table(path: Path, ids: np.ndarray) -> dict[str, str]:
    known, given = set(ids.tolist()), dict[str, str]()
    table = read_table(path, path.name)
    files, labels = (table and table.column(names) for names in (FILE_HEADINGS, LABEL_HEADINGS))
    if not table or not files or not labels:
        raise InputError(f"{path} needs a header with the columns id and label, and rows under it")
    for line, file, cell in zip(table.lines, files, labels, strict=True):
        where = f"{path}, line {line}"
        name, label = from_csv(file.replace("\\", "/")), from_csv(cell)
        if name not in known:
            raise InputError(f"{where}: no training image has the id '{name}'; one is '{ids[0]}'")
        if not label or given.setdefault(name, label) != label:
            raise InputError(f"{where}: '{name}' needs exactly one label")
    return given


def _from_array(path: Path, name: str | None, ids: np.ndarray) -> np.ndarray:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
            names = list(arrays)
            name = names[0] if name is None and len(names) == 1 else name
            labels = np.squeeze(arrays[name]) if name in names else None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot read {path}; data.label_file takes a .csv table, or plain arrays in a .npy "
            "or .npz file, and never a pickle"
        ) from error
    if labels is None:
        raise InputError(f"{path} holds {some(names, 10)}; name one, as in {path}:NAME")
    if not np.array_equal(ids, np.arange(len(ids)).astype(str)):
        raise InputError(f"these images have names, so {path} must be a table of id and label")
    if labels.shape != ids.shape or labels.dtype.kind not in "iuU":
        raise InputError(
            f"{path} holds {labels.dtype} {labels.shape}; it needs a whole number or a class name "
            f"for each of the source's {len(ids):,} training images"
        )
    return labels
