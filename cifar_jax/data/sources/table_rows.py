"""Read a label table's text: find its header and columns, and give each row with its line."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cifar_jax.config import ConfigDict
from cifar_jax.data.sources.source import some
from cifar_jax.errors import InputError

HEADER_WITHIN = 30  # rows; a title and notes may come first

# Headings, the surest first, in lower case and without spaces or punctuation.
FILE_HEADINGS = (
    *("file", "filename", "filepath", "path", "imagepath", "imagefile", "imagename", "filenames"),
    *("filepaths", "fname", "image", "img", "photo", "picture", "imageid", "id", "name"),
)
LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "classid")
SPLIT_HEADINGS = ("split", "subset", "partition", "set", "dataset")


class NoHeader(InputError):
    """The file may well be some other table."""


class Row(NamedTuple):
    line: int
    file: str
    label: str
    group: str
    split: str


class Table(NamedTuple):
    headings: dict[str, str]  # the column that each field of a row came from
    rows: list[Row]


def read_table(path: Path, data: ConfigDict) -> Table:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the encoding of {path} is not UTF-8; save it as CSV UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    for delimiter in ",;\t|":
        lines = _lines(text, delimiter, path)
        for _, header in itertools.islice(lines, HEADER_WITHIN):
            if columns := _columns(header, data, path):
                headings = {field: header[place] for field, place in columns.items()}
                return Table(headings, list(_rows(lines, header, columns, path)))
    first = text.strip().partition("\n")[0][:80]
    wanted = f"'{data.file_column or 'file'}' and '{data.label_column or 'label'}'"
    raise NoHeader(
        f"{path} has no header row with the columns {wanted} (it starts '{first}'); add one, "
        "or name the columns with data.file_column and data.label_column"
    )


def _lines(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any(cleaned := [unicodedata.normalize("NFC", cell).strip() for cell in cells]):
                yield line, cleaned
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; look for an unclosed quote") from error


def _columns(header: list[str], data: ConfigDict, path: Path) -> dict[str, int] | None:
    """The place of each field, if this row is the header."""
    plain = [_plain(cell) for cell in header]

    def find(given: str | None, usual: tuple[str, ...] = ()) -> int | None:
        wanted = [_plain(given)] if given else usual
        return next((plain.index(name) for name in wanted if name in plain), None)

    file, label = find(data.file_column, FILE_HEADINGS), find(data.label_column, LABEL_HEADINGS)
    if file is None or label is None or file == label:
        return None
    group = find(data.group_column)
    if data.group_column and group is None:
        raise InputError(f"{path} has no column '{data.group_column}', only {some(header, 20)}")
    places = {"file": file, "label": label, "group": group, "split": find(None, SPLIT_HEADINGS)}
    columns = {field: place for field, place in places.items() if place is not None}
    for place in columns.values():
        if plain.count(plain[place]) > 1:
            raise InputError(f"{path} has two columns named '{header[place]}'; rename one")
    return columns


def _rows(
    lines: Iterator[tuple[int, list[str]]], header: list[str], columns: dict[str, int], path: Path
) -> Iterator[Row]:
    width = max(place for place, cell in enumerate(header) if cell) + 1
    for line, cells in lines:
        if cells == header:  # two tables were joined
            continue
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}, has more cells than the header has names; name every "
                "column, and put quotes round a cell that holds the separator"
            )
        cells += [""] * (width - len(cells))
        fields = [cells[columns[field]] if field in columns else "" for field in Row._fields[1:]]
        if any("\n" in field for field in fields):
            raise InputError(f"{path}, line {line}, has a line break in a cell; close its quote")
        yield Row(line, *fields)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())
