"""Each format of table, read through its library into one kind of row: a line and its text."""

import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from cifar_jax.data.sources.listing import PICTURE_SUFFIXES, suffix_of
from cifar_jax.errors import InputError

TEXT_SUFFIXES = ("csv", "tsv", "txt", "lst", "list")
JSON_SUFFIXES = ("json", "jsonl", "ndjson")
EXCEL_SUFFIXES = ("xlsx", "xlsm")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, *EXCEL_SUFFIXES, "parquet")
PATH_FIRST = re.compile(rf"(.+?\.(?:{'|'.join(PICTURE_SUFFIXES)}))(?:\s+(.*))?", re.IGNORECASE)

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Sheet = Callable[[], Iterator[Row]]  # gives the rows that are not blank, from the top


def sheets_of(path: Path) -> list[Sheet]:
    """The ways to cut a file into rows: a workbook's sheets, or a text with each separator.

    Raises:
        InputError: if the file is not in the format that its name says.
    """
    suffix = suffix_of(path.name)
    if suffix in EXCEL_SUFFIXES:
        return [rows.__iter__ for rows in _workbook(path)]
    if suffix == "parquet":
        return [_parquet(path).__iter__]
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the encoding of {path} is not UTF-8; save it as CSV UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if suffix in JSON_SUFFIXES:
        return [_json(text, path).__iter__]
    separators = [mark for mark in ",;\t|" if mark in text] or [","]
    spaced = [] if suffix == "csv" and "," in text else [partial(_spaced, text)]
    return [*(partial(_separated, text, mark, path) for mark in separators), *spaced]


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would have it. A list of one value is that value."""
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if value is None or value != value:  # NaN is how pandas writes an empty cell
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value)).strip()


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """A `pyarrow.parquet.ParquetFile` that reads a page at a time. Damage is an InputError."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet ({error}); get a whole copy") from error


def _filled(rows: Iterable[tuple[int, Iterable[Any]]]) -> list[Row]:
    texts = ((line, list(map(as_text, cells))) for line, cells in rows)
    return [(line, cells) for line, cells in texts if any(cells)]


def _separated(text: str, separator: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(unicodedata.normalize("NFC", text))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; look for an unclosed quote") from error


def _spaced(text: str) -> Iterator[Row]:
    """A `path label` list. A path may hold spaces if it has its extension, and so may a label."""
    rows = []
    for line, content in enumerate(unicodedata.normalize("NFC", text).split("\n"), 1):
        cells = content.split()
        if len(cells) > 1 and (found := PATH_FIRST.fullmatch(content.strip())):
            cells = [found[1], *(found[2] or "").split()]
        if cells and not cells[0].startswith("#"):
            rows.append((line, cells))
    # Columns come in the same number on every line, and the words of a label do not.
    are_columns = len({len(cells) for _, cells in rows}) == 1
    for line, (first, *rest) in rows:
        yield line, [first, *rest] if are_columns else [first, " ".join(rest)]


def _json(text: str, path: Path) -> list[Row]:
    """JSON Lines, or one JSON list of the same records. Any other JSON has no rows."""
    records: dict[int, Any] = {}
    line = 0
    try:
        if suffix_of(path.name) == "json" and text.lstrip().startswith("["):
            records = dict(enumerate(json.loads(text), 1))
        elif suffix_of(path.name) != "json":
            for line, content in enumerate(text.split("\n"), 1):
                if content.strip():
                    records[line] = json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {line or error.lineno}: {error.msg}; correct it") from error
    if not all(isinstance(record, dict) for record in records.values()):
        return []
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return _filled([(0, header), *((n, map(record.get, header)) for n, record in records.items())])


def _workbook(path: Path) -> list[list[Row]]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record a wrong size
            return [_filled(enumerate(sheet.iter_rows(values_only=True), 1)) for sheet in sheets]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"cannot read {path} ({error}); save it again as .xlsx") from error


def _parquet(path: Path) -> list[Row]:
    with open_parquet(path) as file:
        columns = file.read().to_pydict()
    return _filled([(0, columns), *enumerate(zip(*columns.values(), strict=True), 1)])
