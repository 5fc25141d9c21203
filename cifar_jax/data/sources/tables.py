"""What a table or a list says about the pictures that it names."""

import re
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.data.sources import table_columns
from cifar_jax.data.sources.inventory import ignored_by
from cifar_jax.data.sources.listing import folder_of, stem_of
from cifar_jax.data.sources.readings import FOLDERS, HELD_OUT_LAST, TRAIN_BY_DEFAULT, Reading
from cifar_jax.data.sources.source import plain, some, split_named, words_of
from cifar_jax.data.sources.table_columns import Column
from cifar_jax.data.sources.table_files import FileFinder, split_of_folder
from cifar_jax.data.sources.table_formats import sheets_of
from cifar_jax.data.sources.table_rows import Table, read_table
from cifar_jax.errors import InputError

LABEL_FILE_WORDS = {"label", "labels", "annotation", "annotations", "truth", "groundtruth", "gt"}
SPLIT_FILE_WORDS = {"split", "splits", "partition", "folds"}
# Headings of the tables that `predict`, `audit` and a run write.
OUR_HEADINGS = ({"prediction", "confidence"}, {"suggestion", "score"})
MOST_COLUMNS = 256  # past which they are taken for pixels
LONGEST_CELL = 120  # characters


def is_named_for_labels(file: str) -> bool:
    """Whether a word of the file's name suggests labels, as in `train_labels.csv`."""
    return bool(LABEL_FILE_WORDS.intersection(words_of(stem_of(file))))


def split_of_file(file: str) -> str | None:
    """The split that a file is for, by its name (`val_list.txt`) or its folder (`val/y.csv`)."""
    if re.search("train(ing)?(and)?val", plain(stem_of(file))):
        return TRAIN_BY_DEFAULT
    return split_named(stem_of(file)) or split_of_folder(folder_of(file))


def table_in(
    file: str, finder: FileFinder, data: DataConfig, is_chosen: bool = False
) -> Table | None:
    """The table in `file`, or None if it is about something else than these pictures."""
    home, split = folder_of(file), split_of_file(file)

    def names_picture(cell: str, numbers_count: bool) -> bool:
        if cell.isdecimal():
            return numbers_count and len(finder.candidates(cell, home, split)) == 1
        return bool(finder.candidates(cell, home))

    def read_with(numbers_count: bool) -> Table | None:
        test = partial(names_picture, numbers_count=numbers_count)
        return read_table(finder.root / file, file, data.file_column, test)

    # Any file is full of numbers, so they are taken for pictures' names only where the file's name
    # or a heading says that it is about labels or splits.
    if is_chosen or is_named_for_labels(file) or split_named(stem_of(file)):
        return read_with(numbers_count=True)
    if table := read_with(numbers_count=False):
        return table
    if (table := read_with(numbers_count=True)) is None:
        return None
    free = [place for place in range(len(table.headings)) if place != table.file_place]
    return table if any(label_and_split_columns(table, free, data)) else None


def is_ours(table: Table) -> bool:
    """Whether one of our own commands wrote the table, so that it holds no labels of the user's."""
    return any(ours <= set(table.headings) for ours in OUR_HEADINGS)


def no_rows(reading: Reading) -> InputError:
    """The error for a table none of whose rows finds its picture."""
    example = "it has no rows"
    if reading.skipped:
        example = f"{reading.skipped[0]['reason']} ('{reading.skipped[0]['path'][:60]}')"
    return InputError(f"no row of {reading.file} gives a picture and its label; {example}")


def no_pictures(path: Path) -> InputError:
    """The error for a table that has no column of pictures."""
    first = next((cells for sheet in sheets_of(path) for _, cells in sheet()), [])
    if len(first) > MOST_COLUMNS or any("pixel" in plain(cell) for cell in first):
        return InputError(
            f"{path} holds pixels, and not the names of pictures; save them with np.savez as "
            "x_train and y_train, x_test and y_test, and give that .npz"
        )
    start = some(cell[:30] for cell in first)
    return InputError(
        f"no column of {path} names pictures that are there (it starts {start}); keep the "
        "pictures beside it, or name the column with data.file_column"
    )


def group_heading(headings: list[str], data: DataConfig) -> str | None:
    """The one of `headings` that `data.group_column` names, if that is set."""
    if not data.group_column:
        return None
    for heading in headings:
        if plain(heading) == plain(data.group_column):
            return heading
    others = f", only {some(headings, 20)}" if headings else ""
    raise InputError(f"{data.source} has no column '{data.group_column}' to group by{others}")


def text_array(cells: list[str]) -> np.ndarray:
    """NumPy pads every cell to the longest, so a long one is shortened, and kept distinct."""
    return np.array(
        [
            cell
            if len(cell) <= LONGEST_CELL
            else f"{cell[:LONGEST_CELL]}{zlib.crc32(cell.encode()):08x}"
            for cell in cells
        ],
        str,
    )


def is_class_list(table: Table, pictures: int) -> bool:
    """Whether the rows are classes, as `0,cat` and `1,dog`, and not pictures."""
    count = len(table.lines)
    return (
        0 < 2 * count <= pictures
        and len(table.headings) > 1
        and not split_of_file(table.name)
        and not any(re.search(r"/|\.\w", cell) for cell in table.cells[table.file_place])
        and all(len(set(cells)) == count for cells in table.cells)
    )


def read(
    table: Table, finder: FileFinder, data: DataConfig, class_folders: Mapping[str, str]
) -> Reading:
    """The labels, splits and other columns of `table`.

    `class_folders` has each picture's class by its folder, which may tell the column of labels.

    Raises:
        InputError: if a cell could mean two pictures, or a picture has two labels.
    """
    is_ignored = ignored_by(data.ignore)
    free = [p for p, h in enumerate(table.headings) if p != table.file_place and not is_ignored(h)]
    group = table.place([data.group_column]) if data.group_column else None
    labels, splits = label_and_split_columns(table, [p for p in free if p != group], data)
    taken = [place for column in (labels, splits) if column for place in column.places]

    reading = Reading(table.name, file=table.name)
    if not splits and (split := split_of_file(table.name)):
        splits, reading.named_split = Column([], [split] * len(table.lines)), split
    if (
        not splits
        and not labels
        and free
        and SPLIT_FILE_WORDS.intersection(words_of(stem_of(table.name)))
    ):
        raise InputError(
            f"{table.name} is named for splits, but none of its columns names them; write train, "
            "val or test for each picture"
        )
    pictures = _pictures(table, finder, splits, labels)
    if not labels and not labels_are_elsewhere(data):
        unread = [place for place in free if place not in (*taken, group)]
        folders = [class_folders.get(picture, "") for picture in pictures]
        labels = _unnamed_label_column(table, unread, folders, reading)
        taken += labels.places if labels else []
    for place in free:
        if place not in taken and table.headings[place]:
            reading.columns[table.headings[place]] = table.cells[place]
    if labels:
        headings = [table.headings[place] for place in labels.places]
        reading.name += f" (column{'s' * (len(headings) > 1)} {some(headings, 3)})"
        reading.label_heading, reading.is_sure = headings[0], labels.is_sure
    _fill(reading, table, pictures, labels, splits)
    return reading


def labels_are_elsewhere(data: DataConfig) -> bool:
    """Whether the config takes the labels from the folders or the names, and not from a table."""
    return bool(data.label_pattern) or data.label_column == FOLDERS


def label_and_split_columns(
    table: Table, free: list[int], data: DataConfig
) -> tuple[Column | None, Column | None]:
    """What the headings of the `free` columns say plainly."""
    labels = None
    if not labels_are_elsewhere(data):
        # A one-hot column may be the class `train`, but `is_valid` is no class.
        flags = [p for p in free if words_of(table.headings[p])[:1] == ["is"]]
        flags = [p for p in flags if split_named(table.headings[p]) and not data.label_column]
        candidates = [place for place in free if place not in flags]
        labels = table_columns.named_label_column(table, candidates, data.label_column)
        if labels and len(labels.places) > 1 and all(map(split_named, set(labels.values) - {""})):
            labels = None
    rest = [place for place in free if not labels or place not in labels.places]
    return labels, table_columns.split_column(table, rest)


def _unnamed_label_column(
    table: Table, free: list[int], folders: list[str], reading: Reading
) -> Column | None:
    """The column that repeats the folders, or the only one left. Rivals go in `reading`."""
    if column := table_columns.column_like_folders(table, free, folders):
        return column
    places = table_columns.possible_label_places(table, free)
    is_list = table.headings[0] == "column 1"
    is_named = is_named_for_labels(table.name) or bool(split_of_file(table.name))
    if len(places) == 1 and (is_list or len(free) == 1):
        return Column(places, table.cells[places[0]], is_sure=is_list and is_named)
    reading.undecided = [table.headings[place] for place in places]
    return None


def _pictures(
    table: Table, finder: FileFinder, splits: Column | None, labels: Column | None
) -> list[str]:
    """Each row's picture, or "" if there is none."""
    home, pictures = folder_of(table.name), []
    for row, cell in enumerate(table.cells[table.file_place]):
        split = splits.values[row] if splits else None
        found = finder.candidates(cell, home, split)
        if len(found) > 1 and labels:  # `1.jpg`, labelled `cat`, is `cat/1.jpg`
            found = finder.candidates(f"{labels.values[row]}/{cell}", home, split) or found
        if len(found) > 1:
            raise InputError(f"{table.where(row)}: '{cell}' could be {some(found)}; write its path")
        pictures.append(found[0] if found else "")
    return pictures


def _fill(
    reading: Reading,
    table: Table,
    pictures: list[str],
    labels: Column | None,
    splits: Column | None,
) -> None:
    names = table_columns.checked_labels(table, labels.values) if labels else [""] * len(pictures)
    homes = splits.values if splits else [""] * len(pictures)
    # A test split with no labels at all was meant so, and its rows are not faults.
    labelled = {home for home, name in zip(homes, names, strict=True) if name}
    unlabelled = {name for name in set(names) if table_columns.is_unlabelled(name)}
    for row, (picture, name, home) in enumerate(zip(pictures, names, homes, strict=True)):
        if not picture or (not name and home in labelled):
            fault = "the label is empty" if picture else "no such file"
            cell = table.cells[table.file_place][row]
            reading.skipped.append({"path": cell[:200], "reason": f"{table.where(row)}: {fault}"})
        if not picture:
            continue
        first = reading.rows.setdefault(picture, row)
        if name and name not in unlabelled and reading.labels.setdefault(picture, name) != name:
            raise InputError(
                f"{table.where(row)} labels {picture} '{name}', but {table.where(first)} has "
                f"'{reading.labels[picture]}'; a picture has one label"
            )
        if home:
            earlier = reading.splits.get(picture, home)
            reading.splits[picture] = max(earlier, home, key=HELD_OUT_LAST.index)
