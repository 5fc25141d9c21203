"""Which files of a folder count, and whether any of them has changed."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from cifar_jax.errors import InputError

PICTURE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "bmp", "webp", "tif", "tiff"}
    | {"avif", "heic", "heif", "hif", "jp2", "ppm", "pgm", "pbm", "pnm"}
)
# How each of those formats starts, at byte 0 or, in a box, at byte 4. BMP and PPM are left out,
# since text can start as they do.
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
BOX_SIGNATURES = (b"ftypavif", b"ftypheic", b"ftypheix", b"ftypmif1", b"jP  ")
SIGNATURE_BYTES = 12
# These start like pictures, but are a camera's raw files or a video's previews.
LOOKALIKE_SUFFIXES = frozenset({"arw", "cr2", "dng", "nef", "pef", "srw", "thm"})
LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "thumbs.db", "desktop.ini"}
)


def suffix_of(name: str) -> str:
    """The file name's extension, in lower case and without its dot."""
    return name.rpartition(".")[2].lower()


def name_of(path: str) -> str:
    """The last part of a relative path."""
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    """A file's name without its folders and its extension."""
    name = name_of(path)
    return name.rpartition(".")[0] or name


def folder_of(path: str) -> str:
    """The folders of a relative path, or "" if it has none."""
    return path.rpartition("/")[0]


def by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    """The files that lie directly in each folder."""
    found: dict[str, list[str]] = {}
    for file in files:
        found.setdefault(folder_of(file), []).append(file)
    return found


def folder_tree(folders: Iterable[str]) -> dict[str, list[str]]:
    """The paths of the folders directly inside each folder, from the root, which is ""."""
    paths: dict[str, None] = {}
    for folder in folders:
        while folder and folder not in paths:
            paths[folder] = None
            folder = folder_of(folder)
    return by_folder(paths)


def is_litter(name: str) -> bool:
    """A hidden file or folder, or one that an operating system or Excel left."""
    return name.startswith((".", "~$")) or name.lower() in LITTER


def is_picture(name: str, head: bytes | None = None) -> bool:
    """Whether a file is meant as a picture, by its name or else by its first bytes."""
    if (suffix := suffix_of(name)) in PICTURE_SUFFIXES or suffix in LOOKALIKE_SUFFIXES:
        return suffix in PICTURE_SUFFIXES
    if head is None:
        try:
            with Path(name).open("rb") as file:
                head = file.read(SIGNATURE_BYTES)
        except OSError:
            return False
    return head.startswith(SIGNATURES) or head[4:].startswith(BOX_SIGNATURES) or head[8:] == b"WEBP"


def walk(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files under `folder`, sorted, as relative paths with forward slashes. Follows links."""
    if (real := os.path.realpath(folder)) in above:  # a link back up the tree
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        receipts = {entry.name for entry in entries if entry.name.endswith(".sha256")}
        for entry in entries:
            if is_litter(entry.name) or (receipts and _is_our_output(entry, receipts)):
                continue
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            # A broken link is listed, to be reported. A pipe is not: reading it would hang.
            elif entry.is_file() or not os.path.exists(entry.path):  # noqa: PTH110
                yield prefix + entry.name
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from error


def _is_our_output(entry: os.DirEntry[str], receipts: set[str]) -> bool:
    """Whether a file is still the one that a command wrote, as its hidden receipt shows."""
    if (name := f".{entry.name}.sha256") not in receipts or not entry.is_file():
        return False
    digest = hashlib.sha256(Path(entry).read_bytes()).hexdigest()
    return Path(entry).with_name(name).read_bytes() == digest.encode()


def stamp(paths: Iterable[str | Path]) -> str:
    """Changes when one of these files is replaced, edited, renamed or removed."""
    digest, newest = xxhash.xxh3_128(), 0
    for path in paths:
        digest.update(os.fsencode(path))
        try:
            status = os.stat(path)  # noqa: PTH116 (twice as fast, over many files)
        except OSError:
            continue
        # An edit can put the modification time back, but not the status-change time.
        digest.update(b"\0%d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        newest = max(newest, status.st_ctime_ns)
    # File times are coarse. Let the clock tick, so that the next edit gets a later one.
    tick = 0.02 if newest % 10**9 else 2.0
    if 0 <= (age := time.time() - newest / 1e9) < tick:
        time.sleep(tick - age)
    return digest.hexdigest()
