"""Reading and writing files. Writes are atomic: a file appears complete, or not at all."""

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
    """Return the folder of our caches: `$XDG_CACHE_HOME/cifar_jax`, or `~/.cache/cifar_jax`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cifar_jax"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Create the parent folder of `path`, and turn an OSError in the block into a CifarJaxError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise CifarJaxError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    Raises CifarJaxError if the file cannot be written.
    """
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    with writing(path):
        try:
            yield scratch
            with scratch.open("ab") as file:  # Unflushed, it could be empty after a power cut.
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Delete the temporary files that `atomic_path` leaves behind when its process is killed."""
    for scratch in folder.rglob(f".{8 * '[0-9a-f]'}.partial*"):
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically. Raises CifarJaxError if that fails."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def copy_together(files: Sequence[Path], targets: Sequence[Path]) -> None:
    """Copy all the files before renaming any, so that a full disk leaves no partial set."""
    with ExitStack() as renaming:
        for file, target in zip(files, targets, strict=True):
            shutil.copyfile(file, renaming.enter_context(atomic_path(target)))


def encoded(text: str) -> bytes:
    """Encode as UTF-8, escaping any bytes of a file name that are not valid text."""
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically. Raises CifarJaxError if that fails."""
    write_bytes(path, encoded(text))


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON atomically. Raises CifarJaxError if that fails."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Return the content of a JSON file. Raises InputError if it is missing or malformed."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format a table as CSV. Text that a spreadsheet would run as a formula gets a leading `'`."""

    def escaped(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    def line(cells: Iterable[Any]) -> str:
        # The writer quotes a cell that holds \r or \n only if its own line ending has them both.
        text = io.StringIO()
        csv.writer(text, lineterminator="\r\n").writerow(cells)
        return text.getvalue().removesuffix("\r\n") + "\n"

    return line(header) + "".join(line(map(escaped, row)) for row in rows)


def from_csv(cell: str) -> str:
    """Remove the leading `'` that `csv_text` gives to text that looks like a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(FORMULA_STARTS) else cell
