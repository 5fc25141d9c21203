"""Other labels for the training split: from a file, or redrawn at random."""

import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.classes import numbered
from cifar_jax.data.dataset import Split
from cifar_jax.data.sources.source import some
from cifar_jax.data.sources.table_columns import LABEL_HEADINGS
from cifar_jax.data.sources.table_formats import TABLE_SUFFIXES
from cifar_jax.data.sources.table_rows import FILE_HEADINGS, read_table
from cifar_jax.errors import InputError
from cifar_jax.files import from_csv


def noisy(labels: np.ndarray, classes: int, share: float, seed: int) -> np.ndarray:
    """`share` of the labels redrawn over all classes; some draw the class they had."""
    random = np.random.RandomState(seed)  # unlike Generator's, its streams never change
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    labels = labels.copy()
    labels[chosen] = random.randint(classes, size=len(chosen), dtype=np.int32)
    return labels


def labels_from(name: str, train: Split, ids: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """The labels that a file gives to `train`, which is cut from the images that have `ids`."""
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
    return hashlib.sha256(_path_and_array(name)[0].read_bytes()).hexdigest()


def _path_and_array(name: str) -> tuple[Path, str | None]:
    file, colon, array = name.rpartition(".npz:")
    path = Path(f"{file}.npz" if colon else name).expanduser()
    if not path.is_file():
        raise InputError(f"data.label_file: {path} does not exist")
    return path, array if colon else None


def _named(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Numbers are places among the classes, unless the classes themselves are numbers."""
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
