"""Folders in the cache. Each is created atomically, and verified by a checksum before use."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import xxhash
from filelock import FileLock

from cifar_jax.errors import CifarJaxError
from cifar_jax.files import cache_dir

CHECKSUM = ".checksum"
BLOCK_BYTES = 1 << 20
# Every byte of a folder is checked, except in an unpacked archive. That may hold many gigabytes of
# photos that are never read again, so only each file's time, size and first bytes are checked.
CHECKED_BYTES = {"unpacked": 4096}


def cached_dir(kind: str, subject: str, version: str, make: Callable[[Path], None]) -> Path:
    """Return the cached folder for this version of `subject`, and create it if it is missing.

    `kind` names the part of the cache, and `make` fills the empty folder that it is given. A new
    version replaces the old one. A folder that has been damaged, for instance by a cleaning tool or
    a power cut, is made again. Raises CifarJaxError if the cache cannot be written.
    """
    home = cache_dir().absolute() / kind / xxhash.xxh3_64_hexdigest(os.fsencode(subject))
    folder, limit = home / version, CHECKED_BYTES.get(kind)
    if _is_intact(folder, limit):
        return folder
    try:
        home.mkdir(parents=True, exist_ok=True)
        with _locked(home):
            if not _is_intact(folder, limit):
                _replace(folder, make, limit)
    except OSError as error:
        raise CifarJaxError(
            f"cannot write the cache in {home}: {error.strerror or error}; "
            "free some space, or set XDG_CACHE_HOME to another folder"
        ) from error
    return folder


@contextmanager
def _locked(home: Path) -> Iterator[None]:
    """Hold a file lock, so that of several runs that start together only one does the work."""
    with ExitStack() as stack:
        with suppress(OSError):  # Go on without a lock. An unwritable folder will fail later.
            stack.enter_context(FileLock(home.with_suffix(".lock")))
        yield


def _replace(folder: Path, make: Callable[[Path], None], limit: int | None) -> None:
    for old in folder.parent.iterdir():  # earlier versions, and what a killed process left
        shutil.rmtree(old, ignore_errors=True)
    scratch = folder.with_name("partial")
    scratch.mkdir()
    try:
        make(scratch)
        (scratch / CHECKSUM).write_bytes(_checksum(scratch, limit))
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_intact(folder: Path, limit: int | None) -> bool:
    try:
        return (folder / CHECKSUM).read_bytes() == _checksum(folder, limit)
    except OSError:
        return False


def _checksum(folder: Path, limit: int | None) -> bytes:
    digest = xxhash.xxh3_128()
    files = (Path(home, name) for home, _, names in os.walk(folder) for name in names)
    for path in sorted(path for path in files if path.name != CHECKSUM):
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            digest.update(b"%d %d" % (status.st_size, status.st_mtime_ns if limit else 0))
            while block := file.read(limit or BLOCK_BYTES):
                digest.update(block)
                if limit:
                    break
    return digest.digest()
