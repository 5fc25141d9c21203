"""Decide which of a folder's tables, if any, hold its labels."""

from pathlib import Path

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.sources.listing import suffix_of
from cifar_jax.data.sources.source import some, split_named, words_of
from cifar_jax.data.sources.table_rows import NoHeader, read_table
from cifar_jax.errors import InputError

TABLE_SUFFIXES = ("csv", "tsv")


def label_tables(root: Path, files: list[str], has_classes: bool, data: ConfigDict) -> list[str]:
    """Beside class folders, a table counts only if it is named for labels or for a split."""
    tables = [file for file in files if suffix_of(file) in TABLE_SUFFIXES]
    tables = [table for table in tables if "submission" not in table.lower()]  # Kaggle's template
    named = [table for table in tables if {"label", "labels"}.intersection(words_of(table))]
    needed = not has_classes or data.file_column or data.label_column or data.group_column
    faults, readable = {}, []
    for table in tables:
        if needed or table in named or split_named(table):
            try:
                read_table(root / table, data)
                readable.append(table)
            except InputError as error:
                faults[table] = error

    found = [table for table in readable if table in named] or readable
    covered = {split_named(table) for table in found}
    if not needed and not covered & {None, "train"}:
        found = []
    uncovered = set() if None in covered else {"train", "validation"} - covered
    for table, fault in faults.items():
        # A list of classes, or of unlabelled test pictures, is no fault. Lost labels are.
        is_lost = split_named(table) in uncovered if found else needed
        if is_lost or (table in named and not isinstance(fault, NoHeader)):
            raise fault
    if unused := [table for table in tables if table not in found]:
        notice(f"not read as labels: {some(unused)}; to use a table, give it as the source")
    return found
