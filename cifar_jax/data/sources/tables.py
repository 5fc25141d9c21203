"""Pictures labelled by a table, or by a table for each split."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.sources.source import Part, Source, some, split_named
from cifar_jax.data.sources.table_files import FileFinder
from cifar_jax.data.sources.table_rows import Row, Table, read_table
from cifar_jax.errors import InputError

# What people, databases and failed spreadsheet formulas write where there is no label.
NO_LABEL = re.compile(r"|-|\?|NA|N/A|n/a|NaN|nan|NULL|null|\\N|#N/A|#[A-Z/0]+[!?]")


class Entry(NamedTuple):
    where: str  # the table and line
    split: str
    row: Row


def read(
    root: Path,
    tables: Mapping[str, str],
    data: ConfigDict,
    pictures: list[str] | None = None,
    confined: bool = False,
) -> Source:
    """`tables` has a path under `root` for each split. `pictures` lists `root`, if known."""
    finder = FileFinder(root, pictures, confined)
    entries: dict[tuple[str, str], Entry] = {}  # by split and picture
    skipped, described = [], []
    for table_split, name in tables.items():
        table = read_table(root / name, data)
        described.append(f"{name} (column '{table.headings['label']}')")
        for entry in _entries(table, name, table_split):
            where, split, row = entry
            found = finder.candidates(row.file, posixpath.dirname(name), split) if row.file else []
            if len(found) > 1:
                raise InputError(f"{where}: '{row.file}' could be {some(found)}; write its path")
            if not found or NO_LABEL.fullmatch(row.label):
                fault = "the label is empty" if found else "no such file"
                skipped.append({"path": row.file, "reason": f"{where}: {fault}"})
            elif (first := entries.setdefault((split, found[0]), entry)).row.label != row.label:
                raise InputError(
                    f"{where} labels {found[0]} '{row.label}', but {first.where} has "
                    f"'{first.row.label}'; keep one label for each picture"
                )
    if not entries:
        example = (
            f"{skipped[0]['reason']} ('{skipped[0]['path']}')" if skipped else "it has no rows"
        )
        raise InputError(f"no row of {data.source} gives a picture and its label; {example}")
    if pictures and (unlisted := sorted(set(pictures) - {picture for _, picture in entries})):
        notice(f"{len(unlisted):,} images have no label and are not used: {some(unlisted, 3)}")
    _check_spelling(list(entries.values()))
    parts = _parts(root, entries, bool(data.group_column))
    return Source(parts, skipped=skipped, layout=f"labels from {', '.join(described)}")


def _entries(table: Table, name: str, table_split: str) -> Iterator[Entry]:
    splits = {value: split_named(value) for value in {row.split for row in table.rows}}
    # A column called `set` may mean something else, but then it names no split at all.
    has_splits = any(splits.values()) or table.headings.get("split", "").lower() == "split"
    for row in table.rows:
        where = f"{name}, line {row.line}"
        split = splits[row.split] if has_splits else table_split
        if split is None:
            raise InputError(f"{where}: the split is '{row.split}'; write train, val or test")
        yield Entry(where, split, row)


def _check_spelling(entries: list[Entry]) -> None:
    """`Cat` and `cat`, or `1` and `1.0`, are a slip and not two classes. `A` and `a` may be two."""
    seen: dict[object, Entry] = {}
    for label, entry in {entry.row.label: entry for entry in reversed(entries)}.items():
        if (other := seen.setdefault(_meaning(label), entry)) is not entry:
            raise InputError(
                f"{entry.where} has the label '{label}' and {other.where} has "
                f"'{other.row.label}'; spell them alike, or more differently"
            )


def _meaning(label: str) -> str | Decimal:
    plain = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?(E[+-][0-9]{1,3})?", plain):
        return Decimal(plain)
    return " ".join(plain.casefold().split()).rstrip(".,;") if len(plain) > 1 else plain


def _parts(root: Path, entries: dict[tuple[str, str], Entry], grouped: bool) -> dict[str, Part]:
    by_split: dict[str, dict[str, Row]] = {}
    for (split, picture), entry in sorted(entries.items()):
        by_split.setdefault(split, {})[picture] = entry.row
    homes = Counter(g for rows in by_split.values() for g in {row.group for row in rows.values()})
    if shared := sorted(group for group, count in homes.items() if group and count > 1):
        notice(f"the source's own splits share the group {some(shared)}, so scores are optimistic")
    parts = {}
    for split, rows in by_split.items():
        labels = [row.label for row in rows.values()]
        # A row with no group is a group of its own; no cell can hold a line break.
        groups = [row.group or f"\n{row.line}" for row in rows.values()] if grouped else None
        parts[split] = Part.of_files(root, list(rows), labels, groups)
    return parts
