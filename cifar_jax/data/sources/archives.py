"""Zip and tar archives: read in order, within limits, and unpacked only into the cache."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from cifar_jax.console import progress
from cifar_jax.data.sources.listing import is_litter, stamp
from cifar_jax.errors import InputError

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz")
MAX_EXPANSION = 100  # times the archive's own size,
ALWAYS_ALLOWED = 256 << 20  # or this many bytes, if that is more
MAX_MEMBERS = 5_000_000
MAX_MEMBER_BYTES = 2 << 30  # a member is held in memory
UTF8_FLAG = 1 << 11  # of a zip member

# RuntimeError is how zipfile says that it needs a password or does not know a method.
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
FAILURES = (*DAMAGE, OSError, EOFError, RuntimeError, KeyError, UnicodeError)

Entry = tuple[str, int, Callable[[], Any]]  # a name, a size, and how to open it


def is_archive(path: Path) -> bool:
    """Whether the path is a file that is named like a zip or tar archive."""
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def members(archive: Path) -> Iterator[tuple[str, bytes]]:
    """The relative path and content of each file, litter left out."""
    try:
        with archive.open("rb") as file:
            is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
            file.seek(0)
            for name, _, opened in (_zip_entries if is_zip else _tar_entries)(archive, file):
                parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
                if ".." in parts:
                    raise InputError(
                        f"{archive} holds '{name}', which points outside it; repack it"
                    )
                if parts and not any(map(is_litter, parts)):
                    yield "/".join(parts), opened().read()
    except FAILURES as error:
        cause = "it has a password" if "password" in str(error) else str(error).splitlines()[0]
        raise InputError(
            f"cannot read the archive {archive} ({cause.rstrip(':')}); "
            "get a whole copy, or unpack it yourself and give the folder"
        ) from error


def unpacked(archive: Path) -> Path:
    """A folder in the cache with the archive's files. It holds no links."""
    from cifar_jax.data.cache import cached_dir

    def unpack(folder: Path) -> None:
        for name, content in progress(members(archive), desc="unpacking", unit=" files"):
            target = folder / name
            if not target.is_relative_to(folder):  # on Windows, a name that starts with a drive
                raise InputError(f"{archive} holds '{name}', which points outside it; repack it")
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as file:
                    file.write(content)
            except (FileExistsError, NotADirectoryError) as error:
                raise InputError(f"{archive} holds '{name}' twice; repack it") from error

    real = archive.resolve()
    return cached_dir("unpacked", str(real), stamp([real]), unpack)


def _zip_entries(archive: Path, file: IO[bytes]) -> Iterator[Entry]:
    with zipfile.ZipFile(file) as opened:
        files = sorted(opened.infolist(), key=lambda info: _zip_name(info).split("/"))
        entries = (
            (_zip_name(info), info.file_size, partial(opened.open, info))
            for info in files
            if not info.is_dir()
        )
        yield from list(_within_limits(archive, entries))  # the index tells before any is read


def _zip_name(info: zipfile.ZipInfo) -> str:
    """A name not marked as UTF-8 is in code page 437, as on Windows; but macOS omits the mark."""
    if not info.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode("utf-8")
    return info.filename


def _tar_entries(archive: Path, file: IO[bytes]) -> Iterator[Entry]:
    with tarfile.open(fileobj=file) as opened:
        # tar stores a file's second name as a hard link, which is read from the archive itself.
        entries = (
            (info.name, _tar_size(opened, info), partial(opened.extractfile, info))
            for info in opened
            if info.isfile() or info.islnk()
        )
        yield from _within_limits(archive, entries)
        # tarfile takes a cut between two members for the end. A whole archive ends in zeros.
        opened.fileobj.seek(opened.offset)
        if opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends too soon")


def _tar_size(opened: tarfile.TarFile, info: tarfile.TarInfo) -> int:
    return opened.getmember(info.linkname).size if info.islnk() else info.size


def _within_limits(archive: Path, entries: Iterator[Entry]) -> Iterator[Entry]:
    room = max(ALWAYS_ALLOWED, MAX_EXPANSION * archive.stat().st_size)
    for count, entry in enumerate(entries, 1):
        room -= entry[1]
        if room < 0 or count > MAX_MEMBERS or entry[1] > MAX_MEMBER_BYTES:
            raise InputError(
                f"{archive} is past the limits for an archive ({MAX_EXPANSION} times its size when "
                f"unpacked, {MAX_MEMBERS:,} files, {MAX_MEMBER_BYTES >> 30} GiB a file); "
                "if you trust it, unpack it yourself and give the folder"
            )
        yield entry
