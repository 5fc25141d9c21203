"""Parquet files with the pictures' bytes inside, as the Hugging Face hub stores image sets."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from cifar_jax.config import DataConfig
from cifar_jax.console import progress
from cifar_jax.data.sources import table_columns, tables
from cifar_jax.data.sources.inventory import ignored_by
from cifar_jax.data.sources.listing import folder_of, stamp
from cifar_jax.data.sources.readings import TRAIN_BY_DEFAULT
from cifar_jax.data.sources.source import UNSPLIT, Part, Source, distinct_names, plain, some
from cifar_jax.data.sources.table_formats import as_text, open_parquet
from cifar_jax.data.sources.table_rows import Table
from cifar_jax.errors import InputError

BATCH_ROWS = 64  # pictures that are held in memory at a time


class PackedPictures:
    """Encoded pictures that lie end to end in one file, read a slice at a time."""

    def __init__(self, file: Path, spans: np.ndarray) -> None:
        self.file, self.spans = file, spans  # each picture's start and length

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice) -> list[bytes]:
        pictures = []
        with self.file.open("rb") as opened:
            for start, length in self.spans[rows].tolist():
                opened.seek(start)
                pictures.append(opened.read(length))
        return pictures


def holds_pictures(path: Path) -> bool:
    """Whether a Parquet file has a column of encoded pictures."""
    with open_parquet(path) as file:
        return bool(_picture_columns(file.schema_arrow))


def read(root: Path, files: list[str], data: DataConfig) -> Source:
    """The pictures in these files under `root`, split by the files' names or by a column.

    Raises:
        InputError: if the column of pictures or of labels cannot be told, or the files are
            several editions of a set.
    """
    homes = {file: tables.split_of_file(file) if len(files) > 1 else None for file in files}
    _require_one_edition(homes, data.source)
    with open_parquet(root / files[0]) as first:
        picture_column, schema = (
            _picture_column(first.schema_arrow, files[0], data),
            first.schema_arrow,
        )
    table, named_splits = _table(root, homes, schema, data)

    free = list(range(len(table.headings)))
    labels, splits = tables.label_and_split_columns(table, free, data)
    if labels is None:
        raise InputError(
            f"cannot tell which column of {files[0]} holds the labels: it has "
            f"{some(table.headings, 20)}; name one with data.label_column"
        )
    classes = _class_names(schema, table.headings[labels.places[0]])
    # The hub gives -1 to a picture whose label is withheld.
    names = {"-1": ""} | {str(number): name for number, name in enumerate(classes or ())}
    cells = labels.values if classes else table_columns.checked_labels(table, labels.values)
    given = np.array([names.get(cell, cell) for cell in cells], str)
    split_of_row = np.array(splits.values if splits else named_splits, object)
    split_of_row[split_of_row == TRAIN_BY_DEFAULT] = "train"

    taken = labels.places + (splits.places if splits else [])
    columns = {table.headings[p]: tables.text_array(table.cells[p]) for p in free if p not in taken}
    group = tables.group_heading(list(columns), data)
    version = stamp([(root / file).resolve() for file in files]) + plain(picture_column)
    packed = _packed([root / file for file in files], picture_column, version)
    parts = {}
    for split in dict.fromkeys(split_of_row):
        rows = np.flatnonzero((split_of_row == split) & (given != ""))
        own = {heading: column[rows] for heading, column in columns.items()}
        pictures = PackedPictures(packed.file, packed.spans[rows])
        own_version = f"{version}-{xxhash.xxh3_64_hexdigest(rows.tobytes())}"
        groups = own[group] if group else None
        parts[split] = Part(pictures, given[rows], own_version, None, groups, own)
    missing = int((given == "").sum())
    return Source(
        parts,
        classes,
        layout=f"'{picture_column}' and '{table.headings[labels.places[0]]}' from {some(files, 3)}",
        set_aside=[f"{missing:,} images have no label, and are not used"] if missing else [],
    )


def _require_one_edition(homes: dict[str, str | None], source: str) -> None:
    folders: dict[str | None, set[str]] = {}
    for file, split in homes.items():
        folders.setdefault(split, set()).add(folder_of(file))
    for found in folders.values():
        if len(found) > 1:
            raise InputError(
                f"{source} has Parquet files in {some(sorted(found))}; give one folder"
            )
    if None in folders and len(folders) > 1:
        other = next(file for file, split in homes.items() if split is None)
        raise InputError(
            f"{other} in {source} is named for no split; name it for train, val or test, or set "
            f"data.ignore='{other}'"
        )


def _picture_columns(schema: Any) -> list[str]:
    """Those of bytes, or of the hub's pairs of `bytes` and `path`."""
    kinds = {field.name: str(field.type) for field in schema}
    return [name for name, kind in kinds.items() if "binary" in kind and "list" not in kind]


def _picture_column(schema: Any, file: str, data: DataConfig) -> str:
    found = _picture_columns(schema)
    for name in found:
        if len(found) == 1 or plain(name) == plain(data.file_column or "image"):
            return name
    raise InputError(f"{file} has pictures in {some(found)}; name one with data.file_column")


def _table(
    root: Path, homes: dict[str, str | None], schema: Any, data: DataConfig
) -> tuple[Table, list[str]]:
    """All the files' columns but the pictures, and each row's split by its file's name."""
    is_ignored, pictures = ignored_by(data.ignore), _picture_columns(schema)
    headings = [name for name in schema.names if name not in pictures and not is_ignored(name)]
    cells: list[list[str]] = [[] for _ in headings]
    splits: list[str] = []
    for name, split in homes.items():
        with open_parquet(root / name) as file:
            if set(file.schema_arrow.names) != set(schema.names):
                raise InputError(
                    f"{name} has other columns than {next(iter(homes))}; set data.ignore='{name}'"
                )
            content = file.read(headings)
            splits += [split or UNSPLIT] * file.metadata.num_rows
        for column, heading in zip(cells, headings, strict=True):
            column += map(as_text, content[heading].to_pylist())
    return Table(data.source, headings, cells, list(range(1, len(splits) + 1)), -1), splits


def _class_names(schema: Any, column: str) -> tuple[str, ...] | None:
    """The names that the hub's `datasets` library records for a column of class numbers."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return distinct_names(list(map(str, features[column]["names"])))
    return None


def _packed(paths: list[Path], column: str, version: str) -> PackedPictures:
    """Copy the pictures into the cache, where any one can be read without its whole row group."""
    from cifar_jax.data.cache import cached_dir

    def batches() -> Iterator[list[Any]]:
        for path in paths:
            with open_parquet(path) as file:
                for batch in file.iter_batches(BATCH_ROWS, columns=[column], use_threads=False):
                    yield batch[column].to_pylist()

    def pack(folder: Path) -> None:
        spans = []
        with (folder / "pictures").open("wb") as packed:
            for batch in progress(batches(), desc="unpacking", unit=" batches"):
                for cell in batch:
                    content = (cell.get("bytes") if isinstance(cell, dict) else cell) or b""
                    spans.append((packed.tell(), packed.write(content)))
        np.save(folder / "spans.npy", np.array(spans, np.int64).reshape(-1, 2))

    folder = cached_dir("unpacked", f"{paths[0].resolve()} {len(paths)}", version, pack)
    return PackedPictures(folder / "pictures", np.load(folder / "spans.npy"))
