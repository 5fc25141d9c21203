"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in the binary or the Python edition."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.data.sources.archives import unpacked
from cifar_jax.data.sources.listing import stamp
from cifar_jax.data.sources.source import Part, Source
from cifar_jax.errors import InputError
from cifar_jax.files import cache_dir

HOME = "https://www.cs.toronto.edu/~kriz"
IMAGE_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class Cifar:
    """File names are the Python edition's; the binary edition's batches add `.bin`."""

    stem: str  # of the archives' names
    size: int  # of the binary archive
    sha256: str
    folders: tuple[str, str]  # binary, Python
    name_files: tuple[str, str]
    batches: dict[str, dict[str, int]]  # by split, each file and its images
    label_bytes: int  # CIFAR-100 has a coarse label before the fine one
    key_prefix: str


SETS = {
    "cifar10": Cifar(
        "cifar-10",
        170_052_171,
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ("cifar-10-batches-bin", "cifar-10-batches-py"),
        ("batches.meta.txt", "batches.meta"),
        {"train": {f"data_batch_{i}": 10_000 for i in range(1, 6)}, "test": {"test_batch": 10_000}},
        label_bytes=1,
        key_prefix="",
    ),
    "cifar100": Cifar(
        "cifar-100",
        168_513_733,
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ("cifar-100-binary", "cifar-100-python"),
        ("fine_label_names.txt", "meta"),
        {"train": {"train": 50_000}, "test": {"test": 10_000}},
        label_bytes=2,
        key_prefix="fine_",
    ),
}


def data_home() -> Path:
    """The folder for downloaded data sets: `$CIFAR_JAX_DATA`, or else the cache."""
    return Path(os.environ.get("CIFAR_JAX_DATA") or cache_dir()).expanduser()


def read_named(name: str) -> Source:
    """From the files in place, else from an archive in place, else from a download."""
    cifar, home = SETS[name], data_home()
    if source := read_folder(home, cifar):
        return source

    archives = [home / f"{cifar.stem}-{edition}.tar.gz" for edition in ("binary", "python")]
    archive = next((path for path in archives if path.is_file()), archives[0])
    if not archive.is_file():
        from cifar_jax.data.sources.download import download

        host = os.environ.get("CIFAR_JAX_MIRROR") or HOME
        download(f"{host.rstrip('/')}/{archive.name}", archive, cifar.size, cifar.sha256)
    if source := read_folder(unpacked(archive), cifar):
        return source
    raise InputError(f"{archive} does not hold {name}; delete it, and it will be downloaded")


def read_folder(home: Path, cifar: Cifar) -> Source | None:
    """The set, if `home` is one of its folders or holds one."""
    for binary, name in zip((True, False), cifar.folders, strict=True):
        folder = home if home.name == name else home / name
        if not folder.is_dir():
            continue
        try:
            classes = _class_names(folder, cifar, binary)
            parts = {split: _part(folder, cifar, binary, split, classes) for split in cifar.batches}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder} is damaged ({error}); delete it, or replace it with a whole copy"
            ) from error
        return Source(parts, classes, published=True)
    return None


def _class_names(folder: Path, cifar: Cifar, binary: bool) -> tuple[str, ...]:
    if binary:
        return tuple((folder / cifar.name_files[0]).read_text("utf-8").split())
    return tuple(read_pickle(folder / cifar.name_files[1])[f"{cifar.key_prefix}label_names"])


def _part(folder: Path, cifar: Cifar, binary: bool, split: str, classes: tuple[str, ...]) -> Part:
    paths = {folder / (name + ".bin" * binary): n for name, n in cifar.batches[split].items()}
    version = stamp(paths)
    images = np.empty((sum(paths.values()), 32, 32, 3), np.uint8)
    labels: list[int] = []
    for path, count in paths.items():
        planes, numbers = (_binary_batch if binary else _python_batch)(path, cifar)
        if planes.shape != (count, IMAGE_BYTES) or numbers.shape != (count,):
            raise ValueError(f"{path.name} should hold {count:,} images")
        if not 0 <= numbers.min() <= numbers.max() < len(classes):
            raise ValueError(f"{path.name} has a label out of range")
        # A channel at a time is several times faster than one transposing copy.
        for channel, plane in enumerate(np.split(planes, 3, axis=1)):
            images[len(labels) : len(labels) + count, ..., channel] = plane.reshape(count, 32, 32)
        labels += numbers.tolist()
    return Part(images, np.array(classes)[labels], version)


def _binary_batch(path: Path, cifar: Cifar) -> tuple[np.ndarray, np.ndarray]:
    size = cifar.label_bytes + IMAGE_BYTES
    if not (length := path.stat().st_size) or length % size:
        raise ValueError(f"{path.name} is cut short")
    records = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, size)
    return records[:, cifar.label_bytes :], records[:, cifar.label_bytes - 1]


def _python_batch(path: Path, cifar: Cifar) -> tuple[np.ndarray, np.ndarray]:
    batch = read_pickle(path)
    pixels = np.frombuffer(batch["data"], np.uint8)
    return pixels.reshape(-1, IMAGE_BYTES), np.array(batch[f"{cifar.key_prefix}labels"], int)


class _Inert:
    """Stands in for NumPy's array and dtype builders, and only keeps what it is given."""

    state: Any = ()

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_pickle(path: Path) -> dict[str, Any]:
    """The file's dictionary, with text for its keys and names, and an array as its raw bytes.

    The pickle is read as data: nothing that it names is imported or called.
    """
    try:
        with path.open("rb") as file:
            content = _DataOnly(file, encoding="bytes").load()
        return {_text(key): _plain(value) for key, value in content.items()}
    except (pickle.UnpicklingError, EOFError, AttributeError, IndexError) as error:
        raise ValueError(f"{path.name} is not a CIFAR pickle: {error}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, _Inert):
        return value.state[-1]
    return [_text(item) for item in value] if isinstance(value, list) else value


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
