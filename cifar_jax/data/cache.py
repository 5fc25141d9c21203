"""Folders in the cache: made whole or not at all, and only the newest version is kept."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import xxhash
from filelock import FileLock

from cifar_jax.errors import CifarJaxError
from cifar_jax.files import cache_dir


def cached_dir(kind: str, subject: str, version: str, make: Callable[[Path], None]) -> Path:
    """The folder that `make` filled for this version of `subject`, filling it now if need be."""
    shelf = cache_dir().absolute() / kind / xxhash.xxh3_64_hexdigest(os.fsencode(subject))
    folder = shelf / version
    if _is_whole(folder):
        return folder
    try:
        shelf.mkdir(parents=True, exist_ok=True)
        with FileLock(shelf.with_suffix(".lock")):  # runs that start together share the work
            if not _is_whole(folder):
                _replace(folder, make)
    except OSError as error:
        raise CifarJaxError(
            f"cannot write the cache in {shelf}: {error.strerror or error}; "
            "free some space, or set XDG_CACHE_HOME to another folder"
        ) from error
    return folder


def _replace(folder: Path, make: Callable[[Path], None]) -> None:
    for old in folder.parent.iterdir():  # earlier versions, and what a killed process left
        shutil.rmtree(old, ignore_errors=True)
    scratch = folder.with_name("partial")
    scratch.mkdir()
    try:
        make(scratch)
        (scratch / ".size").write_text(_size(scratch))
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    """False too after a cleaner removed some files, or a power cut left one short."""
    try:
        return (folder / ".size").read_text() == _size(folder)
    except OSError:
        return False


def _size(folder: Path) -> str:
    files = (Path(home, name) for home, _, names in os.walk(folder) for name in names)
    return str(sum(file.stat().st_size for file in files if file.name != ".size"))
