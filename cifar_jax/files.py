"""Writing files whole or not at all, and where the caches are."""

import csv
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cifar_jax.errors import CifarJaxError, InputError

FORMULA_STARTS = ("=", "+", "-", "@")


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cifar_jax"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and name it if the block fails to write."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise CifarJaxError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    with writing(path):
        try:
            yield scratch
            with scratch.open("ab") as file:  # or a power cut could leave the name on an empty file
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """What `atomic_path` leaves behind when its process is killed."""
    for scratch in folder.rglob(f".{8 * '[0-9a-f]'}.partial*"):
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def copy_together(files: Sequence[Path], targets: Sequence[Path]) -> None:
    """Copy all before any takes its name, so that a full disk leaves none of them."""
    with ExitStack() as renaming:
        for file, target in zip(files, targets, strict=True):
            shutil.copyfile(file, renaming.enter_context(atomic_path(target)))


def encoded(text: str) -> bytes:
    """UTF-8. The bytes of a file name that are no text are spelt out."""
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A table in which text that a spreadsheet would run as a formula gets a leading `'`."""

    def inert(cell: Any) -> Any:
        runs = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
        return f"'{cell}" if runs else cell

    def line(cells: Iterable[Any]) -> str:
        # The writer quotes a cell for the characters of its own line ending, so that must be both.
        text = io.StringIO()
        csv.writer(text, lineterminator="\r\n").writerow(cells)
        return text.getvalue().removesuffix("\r\n") + "\n"

    return line(header) + "".join(line(map(inert, row)) for row in rows)


def from_csv(cell: str) -> str:
    """Without the `'` that `csv_text` gave it."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(FORMULA_STARTS) else cell
