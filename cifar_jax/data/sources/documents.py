"""Go through the files that could hold labels or splits, so that none is passed over in silence."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cifar_jax.config import DataConfig
from cifar_jax.data.sources import tables
from cifar_jax.data.sources.inventory import BINARY_SUFFIXES, SPREADSHEET_SUFFIXES, Inventory
from cifar_jax.data.sources.listing import folder_of, stem_of, suffix_of
from cifar_jax.data.sources.readings import Reading
from cifar_jax.data.sources.source import some, split_named, words_of
from cifar_jax.data.sources.table_files import FileFinder
from cifar_jax.data.sources.table_formats import TABLE_SUFFIXES, TEXT_SUFFIXES
from cifar_jax.data.sources.table_rows import Table
from cifar_jax.errors import InputError

SEARCHED_BYTES = 1 << 20  # of a file that is not a table, for the names of pictures
LIST_WORDS = {"list", "ids", "idx", "index", "indices", "files", "names"}
LABEL_KEY = re.compile(r"""["'<](labels?|class|category|split)["'>]|\A\s*\w+\s*\Z""", re.IGNORECASE)
SIDECAR_SAMPLE = 10


@dataclass(eq=False)
class Documents:
    """What became of each file that could hold labels or splits."""

    readings: list[Reading] = field(default_factory=list)
    sidecars: list[str] = field(default_factory=list)  # one for each picture, as boxes are kept
    unrelated: list[str] = field(default_factory=list)  # they name none of the pictures


def read_documents(
    found: Inventory, finder: FileFinder, data: DataConfig, class_folders: Mapping[str, str]
) -> Documents:
    """Read the tables and lists among `found.documents`, and sort out the others.

    Raises:
        InputError: if a file seems to hold labels or splits, and cannot be read.
    """
    result = Documents()
    if not found.documents:
        return result
    stems = set(map(stem_of, found.pictures))
    beside = {file for file in found.documents if _is_sidecar(file, stems)}
    unread: dict[str, InputError | None] = {}
    for file in found.documents:
        if file in beside and len(beside) > 2:
            result.sidecars.append(file)
        elif "submission" in file.lower():  # Kaggle's template
            result.unrelated.append(file)
        elif suffix_of(file) not in TABLE_SUFFIXES:
            unread[file] = None
        else:
            try:
                table = tables.table_in(file, finder, data)
            except InputError as error:
                unread[file] = error
                continue
            if table is None:
                unread[file] = None
            elif tables.is_ours(table) or tables.is_class_list(table, len(found.pictures)):
                result.unrelated.append(file)
            elif (reading := _reading(table, finder, data, class_folders)).rows:
                result.readings.append(reading)
            else:
                unread[file] = tables.no_rows(reading) if reading.label_heading else None

    # `train.json` beside `train.txt` is the same list in another form.
    read = {reading.file.rpartition(".")[0] for reading in result.readings if reading.named_split}
    suspects = [
        file
        for file, fault in unread.items()
        if file.rpartition(".")[0] not in read
        and _is_suspect(finder.root, file, fault, stems, len(found.pictures))
    ]
    is_by_folder = not tables.labels_are_elsewhere(data) and not any(
        r.labels for r in result.readings
    )
    if is_by_folder and _sidecars_hold_labels(
        finder.root, result.sidecars, set(class_folders.values())
    ):
        suspects += result.sidecars
    if suspects:
        raise _cannot_read(suspects, unread.get(suspects[0]))
    result.unrelated += unread
    return result


def _reading(
    table: Table, finder: FileFinder, data: DataConfig, class_folders: Mapping[str, str]
) -> Reading:
    try:
        return tables.read(table, finder, data, class_folders)
    except InputError as error:
        if not class_folders:  # then there is nothing to fall back on
            raise
        raise _cannot_read([table.name], error) from error


def _is_sidecar(file: str, stems: set[str]) -> bool:
    """`cat1.xml` for `cat1.jpg`, or one of the numbered files in `Annotations/cat/`."""
    if suffix_of(file) in ("csv", "tsv", "xlsx", "parquet"):
        return False
    stem = stem_of(file)
    is_numbered = stem[-1].isdigit() and not split_named(stem)
    in_folder = is_numbered and "annotations" in words_of(folder_of(file))
    return stem in stems or stem_of(stem) in stems or in_folder


def _is_suspect(
    root: Path, file: str, fault: InputError | None, stems: set[str], pictures: int
) -> bool:
    """Whether a file that was not read as a table seems to hold labels or splits all the same."""
    suffix, words = suffix_of(file), set(words_of(stem_of(file)))
    is_for_split = split_named(" ".join(words - LIST_WORDS - tables.LABEL_FILE_WORDS), only=True)
    if (
        is_for_split
        or words & {*tables.SPLIT_FILE_WORDS, "trainval"}
        or suffix in ("mat", *SPREADSHEET_SUFFIXES)
    ):
        return True
    if tables.is_named_for_labels(file) and (fault or suffix in BINARY_SUFFIXES):
        return True
    if suffix in ("xlsx", "parquet"):  # compressed, so that names cannot be searched for
        return fault is not None
    text = _start_of(root / file)
    if suffix in TEXT_SUFFIXES and len(text.splitlines()) - pictures in (0, 1) and pictures > 10:
        return True  # a line for each picture
    # A bare word or number may be a picture's name by chance, and a name with a digit hardly is.
    names = set(re.findall(r"[\w.()-]+", text)) | set(re.findall(r"[^\"'<>/\\,;\t\r\n]+", text))
    named = {stem_of(name) for name in names if re.search(r"\.[A-Za-z]", name)}
    named |= {name for name in names if not name.isdecimal() and not name.isalpha()}
    named |= set(re.findall(r"/(\d+)\b", text))
    return len(named & stems) > 1


def _start_of(path: Path) -> str:
    """The text to search for names in. Without its zero bytes, UTF-16 can be searched too."""
    try:
        with path.open("rb") as file:
            return file.read(SEARCHED_BYTES).replace(b"\0", b"").decode(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _sidecars_hold_labels(root: Path, sidecars: list[str], classes: set[str]) -> bool:
    """Whether the files of single pictures seem to give labels, and other ones than `classes`."""
    sample = sidecars[:: max(1, len(sidecars) // SIDECAR_SAMPLE)]
    texts = [_start_of(root / file) for file in sample if suffix_of(file) not in BINARY_SUFFIXES]
    words = {word for text in texts for word in re.findall(r"[^\s\"'<>/\\]+", text)}
    return any(map(LABEL_KEY.search, texts)) and words.isdisjoint(classes)


def _cannot_read(files: list[str], fault: InputError | None) -> InputError:
    listed = files if len(files) <= 6 else sorted({f"*.{suffix_of(file)}" for file in files})
    ignore = f"set data.ignore='{','.join(listed)}'"
    if fault:
        return InputError(f"{fault}; or, to do without that file, {ignore}")
    return InputError(
        f"{some(files, 6)} may hold labels or splits, but not as a table that names the pictures; "
        "write what you need of them in a labels.csv, with the columns file, label and split, or "
        f"do without them; either way, {ignore}"
    )
