"""Find a table's header and its column of pictures, and give its columns as text."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cifar_jax.data.sources.listing import PICTURE_SUFFIXES, suffix_of
from cifar_jax.data.sources.source import plain
from cifar_jax.data.sources.table_formats import EXCEL_SUFFIXES, Row, Sheet, sheets_of
from cifar_jax.errors import InputError

HEADER_WITHIN = 30  # rows; a title and notes may come first
SAMPLE = 200  # rows that are looked at to find the column of pictures

# The surest first, in the form that `plain` gives.
FILE_HEADINGS = (
    *("file", "filename", "filepath", "path", "imagepath", "imagefile", "imagename", "filenames"),
    *("filepaths", "fname", "image", "img", "photo", "picture", "imageid", "id", "name"),
)

NamesPicture = Callable[[str], bool]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text. Without a header they are called `column 1`, `column 2` and so on."""

    name: str  # for messages
    headings: list[str]
    cells: list[list[str]]  # a list for each heading
    lines: list[int]  # where each row starts
    file_place: int  # the column that names the pictures

    def place(self, wanted: Iterable[str]) -> int | None:
        """The column with the first of these headings that the table has, however it is spelled."""
        spelled = [plain(heading) for heading in self.headings]
        found = next((name for name in map(plain, wanted) if name in spelled), None)
        if found is not None and spelled.count(found) > 1:
            heading = self.headings[spelled.index(found)]
            raise InputError(f"{self.name} has two columns named '{heading}'; rename one")
        return None if found is None else spelled.index(found)

    def column(self, wanted: Iterable[str]) -> list[str] | None:
        """The cells of the column that `place` finds."""
        place = self.place(wanted)
        return None if place is None else self.cells[place]

    def where(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"


@dataclass(frozen=True)
class Start:
    """How a sheet begins."""

    header: list[str] | None
    first_row: int
    file_place: int
    sureness: tuple[bool, bool, bool]  # it names pictures; has other columns; has a usual heading


def read_table(
    path: Path, name: str, file_column: str | None = None, names_picture: NamesPicture | None = None
) -> Table | None:
    """The table in a file, or None if no column of it names pictures.

    The column is found by its heading, and by whether `names_picture` holds for its cells.

    Raises:
        InputError: if the file cannot be read, a row is broken, or two sheets name pictures.
    """
    found = []
    for sheet in sheets_of(path):
        top = [cells for _, cells in itertools.islice(sheet(), HEADER_WITHIN + SAMPLE)]
        if start := _start(top, file_column, names_picture or (lambda _: False)):
            found.append((start, sheet))
    if not found:
        return None
    if suffix_of(name) in EXCEL_SUFFIXES and sum(start.sureness[0] for start, _ in found) > 1:
        raise InputError(
            f"several sheets of {name} name pictures; join them into one, with a column `split` "
            "if they are splits"
        )
    return _table(*max(found, key=lambda pair: pair[0].sureness), name)


def _start(top: list[list[str]], given: str | None, names_picture: NamesPicture) -> Start | None:
    def holds_pictures(place: int, rows: list[list[str]], share: float) -> bool:
        cells = [row[place] for row in rows if place < len(row) and row[place]]
        return sum(map(names_picture, cells)) > share * len(cells)

    usual = [plain(given)] if given else FILE_HEADINGS
    by_heading = None
    for number, row in enumerate(top[:HEADER_WITHIN]):
        spelled = [plain(cell) for cell in row]
        places = [spelled.index(heading) for heading in usual if heading in spelled]
        below = top[number + 1 :]
        is_title = sum(map(bool, row)) == 1 and any(sum(map(bool, r)) > 1 for r in below[:1])
        if not places or is_title or any(map(_is_picture_name, row)):
            continue
        for place in places:
            if holds_pictures(place, below, 0):
                return Start(row, number + 1, place, (True, len(row) > 1, True))
        by_heading = Start(row, number + 1, places[0], (False, len(row) > 1, True))
        break

    # With no usual heading, the table starts at the first row that names a picture.
    for number, row in enumerate(top[:HEADER_WITHIN]):
        numbers_last = sorted(range(len(row)), key=lambda place: row[place].isdecimal())
        for place in numbers_last:
            is_name = _is_picture_name(row[place]) or names_picture(row[place])
            if is_name and holds_pictures(place, top[number:], 0.5):
                above = top[number - 1] if number else []
                is_header = _is_header(above, row, place)
                sureness = (True, _width(row) > 1, False)
                return Start(above if is_header else None, number, place, sureness)
    return by_heading


def _is_header(above: list[str], row: list[str], place: int) -> bool:
    """Whether the row above the first picture heads its columns, and is no title or comment."""
    if len(above) <= place or not above[place] or above[0].startswith("#"):
        return False
    return _width(above) >= _width(row) and not any(map(_is_picture_name, above))


def _is_picture_name(cell: str) -> bool:
    return "." in cell and suffix_of(cell) in PICTURE_SUFFIXES


def _table(start: Start, sheet: Sheet, name: str) -> Table:
    rows = list(itertools.islice(sheet(), start.first_row, None))
    header = start.header
    if header is None:
        rows = [(line, cells) for line, cells in rows if not cells[0].startswith("#")]
        width = max((_width(cells) for _, cells in rows), default=1)
        header = [f"column {place + 1}" for place in range(width)]
    rows = list(_whole_rows(rows, header, name))
    headings = header[: _width(header)]
    cells = [[row[place] for _, row in rows] for place in range(len(headings))]
    return Table(name, headings, cells, [line for line, _ in rows], start.file_place)


def _whole_rows(rows: list[Row], header: list[str], name: str) -> Iterator[Row]:
    width = _width(header)
    for line, cells in rows:
        if cells == header:  # two tables were joined
            continue
        if any(cells[width:]):
            raise InputError(
                f"{name}, line {line}, has more cells than the header has names; name every "
                "column, and put quotes round a cell that holds the separator"
            )
        yield line, cells + [""] * (width - len(cells))


def _width(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells) if cell) + 1
