"""A source of picture files: gather every reading of its labels and splits, and join them."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.data.sources import file_names, folders, tables
from cifar_jax.data.sources.documents import Documents, read_documents
from cifar_jax.data.sources.inventory import Inventory, counted, describe_others
from cifar_jax.data.sources.listing import stamp, suffix_of
from cifar_jax.data.sources.readings import (
    FOLDERS,
    Reading,
    agreement,
    disagreement,
    joined_labels,
    joined_splits,
)
from cifar_jax.data.sources.source import UNSPLIT, Part, Source, plain, some
from cifar_jax.data.sources.table_files import FileFinder
from cifar_jax.errors import InputError


def read_folder(root: Path, found: Inventory, data: DataConfig, confined: bool) -> Source:
    """The pictures that were `found` under `root`, with their labels and splits.

    A `confined` folder came from an archive, and its tables may not name files outside it.

    Raises:
        InputError: if nothing gives labels, or if the labels or splits can be read in two ways.
    """
    classes = folders.read_classes(found.pictures, data.source, data.label_column == FOLDERS)
    finder = FileFinder(root, found.pictures, confined)
    by_folder = {} if classes.doubt or classes.are_batches else classes.reading.labels
    documents = read_documents(found, finder, data, by_folder)
    listed = documents.readings

    set_aside = found.set_aside + describe_others(found.others)
    sources = _label_readings(found.pictures, classes, documents, data, set_aside)
    labels = joined_labels(sources)
    dividers = [r for r in (folders.read_splits(found.pictures, labels), *listed) if r.splits]
    dividers = dividers or [file_names.read_splits(labels)]
    splits = joined_splits(dividers, set_aside)
    _require_every_list_used(listed, labels, splits, found.pictures)

    layout = f"labels from {_described(sources) if len(sources) > 1 else sources[0].name}"
    if sources[0] is classes.reading:
        order = list(dict.fromkeys([*found.pictures, *labels]))
        strays = [picture for picture in classes.strays if picture not in labels]
        skipped = [{"path": path, "reason": "it is in no class folder"} for path in strays]
        lesser = listed
    else:
        order, skipped = sorted(labels), [fault for source in sources for fault in source.skipped]
        lesser = [reading for reading in listed if not reading.labels]
    accounted = {*labels, *(fault["path"] for fault in skipped)}
    unlabelled = [picture for picture in found.pictures if picture not in accounted]
    set_aside += _left_out(unlabelled, lesser, documents)
    parts = _parts(root, order, labels, splits, listed, data, set_aside)
    layout += f"; splits from {_described(dividers)}" if splits else ", and no splits"
    return Source(parts, skipped=skipped, layout=layout, set_aside=set_aside)


def read_table(path: Path, data: DataConfig) -> Source:
    """The pictures that one table names. Its split column, or else their folders, split them."""
    finder = FileFinder(path.parent, None)
    table = tables.table_in(path.name, finder, data, is_chosen=True)
    if table is None:
        raise tables.no_pictures(path)
    reading = tables.read(table, finder, data, {})
    pictures = sorted(reading.rows)
    if not pictures:
        raise tables.no_rows(reading)
    source = reading
    if data.label_pattern:
        source = file_names.read_labels(pictures, data.label_pattern)
    elif data.label_column == FOLDERS:
        source = folders.read_classes(pictures, data.source, chosen=True).reading
    if not source.labels:
        raise _no_label_column(reading, pictures, data, has_folders=False)
    splits = reading.splits
    if reading.named_split or not splits:
        splits = joined_splits([folders.read_splits(pictures, source.labels)], [])
    set_aside: list[str] = []
    parts = _parts(path.parent, pictures, source.labels, splits, [reading], data, set_aside)
    if len(parts) == 1:  # it was named as the source, so it is all the data
        parts = {UNSPLIT: next(iter(parts.values()))}
    layout = f"labels from {source.name}"
    return Source(parts, skipped=reading.skipped, layout=layout, set_aside=set_aside)


def _label_readings(
    pictures: list[str],
    classes: folders.ClassFolders,
    documents: Documents,
    data: DataConfig,
    set_aside: list[str],
) -> list[Reading]:
    """The readings that the labels come from, with the one that names the classes first."""
    if data.label_pattern:
        return [file_names.read_labels(pictures, data.label_pattern)]
    by_folder = classes.reading
    labelled = [reading for reading in documents.readings if reading.labels]
    # What is left in a `test.csv` that lacks the training table's column is not a label.
    headings = {r.label_heading for r in labelled if r.named_split != "test"}
    labelled = [r for r in labelled if r.is_sure or not headings or r.label_heading in headings]
    has_folders = bool(by_folder.labels) and not classes.doubt
    if not any(reading.is_sure for reading in labelled):
        for reading in documents.readings:
            if reading.undecided or (reading.columns and data.label_column not in (None, FOLDERS)):
                raise _no_label_column(reading, pictures, data, has_folders)
    if not labelled:
        unread = documents.sidecars + documents.unrelated
        may_label = documents.sidecars or any(map(tables.is_named_for_labels, unread))
        is_doubtful = classes.are_batches and may_label and data.label_column != FOLDERS
        if not by_folder.labels or is_doubtful:
            raise _no_labels(pictures, documents, unread, data)
        if classes.doubt:
            raise classes.doubt
        return [by_folder]
    if not has_folders or classes.are_batches or len(by_folder.classes) < 2:
        return labelled
    return _beside_class_folders(labelled, by_folder, bool(data.label_column), set_aside)


def _beside_class_folders(
    labelled: list[Reading], by_folder: Reading, is_chosen: bool, set_aside: list[str]
) -> list[Reading]:
    """Tables and class folders are one reading if they agree.

    If they do not, the table stands only where it plainly gives the classes and the folders are
    plainly something else, such as days or cameras. Otherwise the user must choose.
    """
    names = {plain(name) for name in by_folder.classes}
    for reading in labelled:
        if agreement(by_folder, reading) is None:
            is_rival = names & set(map(plain, reading.classes))
            is_most = 2 * sum(len(r.labels) for r in labelled) > len(by_folder.labels)
            if not is_chosen and (is_rival or not reading.is_sure or not is_most):
                raise disagreement(reading, by_folder)
            set_aside.append(
                f"the {len(names):,} folders, such as '{next(iter(by_folder.labels.values()))}', "
                f"are not the classes, since {reading.file} gives others; to use the folders, set "
                f"data.label_column={FOLDERS}"
            )
            return labelled
    first = labelled[0]
    is_named = tables.is_named_for_labels(first.file) or first.named_split
    if not is_chosen and not (is_named and first.is_sure and suffix_of(first.file) != "txt"):
        return [by_folder, *labelled]
    # The tables say which pictures count, in the splits that they reach.
    homes = folders.read_splits(by_folder.labels, by_folder.labels).splits
    reached = {homes.get(picture) for reading in labelled for picture in reading.labels}
    listed = {picture for reading in labelled for picture in reading.labels}
    rest = {p: c for p, c in by_folder.labels.items() if p in listed or homes.get(p) not in reached}
    return [*labelled, Reading(by_folder.name, rest)]


def _no_label_column(
    reading: Reading, pictures: list[str], data: DataConfig, has_folders: bool
) -> InputError:
    cause = f"cannot tell which column of {reading.file} holds the labels"
    if data.label_column:
        cause = f"{reading.file} has no column '{data.label_column}'"
    others = f"has {some(reading.columns, 20)}" if reading.columns else "has no other column"
    choices = [f"name one, as with data.label_column='{(reading.undecided or ['label'])[0]}'"]
    if has_folders:
        choices.append(f"set data.label_column={FOLDERS} to use the class folders")
    choices += filter(None, [file_names.suggestion(pictures)])
    return InputError(f"{cause}: beside the pictures it {others}; {', or '.join(choices)}")


def _no_labels(
    pictures: list[str], documents: Documents, unread: list[str], data: DataConfig
) -> InputError:
    for reading in documents.readings:
        if reading.columns:
            return _no_label_column(reading, pictures, data, has_folders=False)
    advice = file_names.suggestion(pictures) or "set data.label_pattern if their names hold them"
    tried = f" that can be read (not read: {counted(unread, 'file')})" if unread else ""
    return InputError(
        f"the images in {data.source} have no labels{tried}; {advice}, or put them in a folder "
        "for each class, or add a labels.csv with the columns file and label "
        "(`cifar-jax predict` needs no labels)"
    )


def _require_every_list_used(
    listed: Sequence[Reading], labels: dict[str, str], splits: dict[str, str], pictures: list[str]
) -> None:
    """Stop at a list whose purpose is unknown, or whose pictures would all be left out."""
    has_training = "train" in splits.values()
    for reading in listed:
        ignore = f"or set data.ignore='{reading.file}'"
        is_bare = not (reading.labels or reading.splits or reading.columns)
        is_one_class = len(set(map(labels.get, reading.rows))) == 1
        if is_bare and not is_one_class and not labels.keys() <= reading.rows.keys():
            raise InputError(
                f"{reading.file} lists {len(reading.rows):,} of the {len(pictures):,} pictures, "
                f"and may be a split; name it for one, as train.txt, val.txt or test.txt, {ignore}"
            )
        if reading.labels and has_training and splits.keys().isdisjoint(reading.labels):
            raise InputError(
                f"the splits are ambiguous: the pictures of {reading.file} are in none of them; "
                f"name it for train, val or test, {ignore}"
            )
        is_needed = reading.named_split not in (None, "test")
        if is_needed and labels.keys().isdisjoint(reading.rows):
            raise InputError(
                f"nothing labels the pictures of {reading.file}; give it a column `label`, {ignore}"
            )


def _left_out(unlabelled: list[str], lesser: list[Reading], documents: Documents) -> list[str]:
    """Sentences on what is not used. The `lesser` tables are not those that the labels rest on."""
    sentences = []
    if unlabelled:
        sentences.append(
            f"images with no label are not used: {counted(unlabelled, 'image')}; "
            "`cifar-jax predict` can classify them"
        )
    if rows := [fault["reason"] for reading in lesser for fault in reading.skipped]:
        sentences.append(f"rows that are not used: {len(rows):,}, such as {rows[0]}")
    if files := documents.sidecars:
        sentences.append(f"annotations of single pictures are not read: {counted(files, 'file')}")
    if files := documents.unrelated:
        sentences.append(f"not read as labels or splits: {counted(files, 'file')}")
    return sentences


def _described(readings: Sequence[Reading]) -> str:
    """The first few readings, for the line that says how the source was understood."""
    more = f" and {len(readings) - 3:,} more" if len(readings) > 3 else ""
    return ", ".join(reading.file or reading.name for reading in readings[:3]) + more


def _parts(
    root: Path,
    order: list[str],
    labels: dict[str, str],
    splits: dict[str, str],
    listed: Sequence[Reading],
    data: DataConfig,
    set_aside: list[str],
) -> dict[str, Part]:
    """The labelled pictures by split. If only held-out ones are named, the rest are training."""
    named = {splits[picture] for picture in labels if picture in splits}
    rest = UNSPLIT if not named else "" if "train" in named else "train"
    members: dict[str, list[str]] = {}
    for picture in order:
        if picture in labels:
            members.setdefault(splits.get(picture, rest), []).append(picture)
    if left := members.pop("", None):
        set_aside.append(
            f"images that are in none of the splits are not used: {counted(left, 'image')}"
        )

    headings = list(dict.fromkeys(heading for reading in listed for heading in reading.columns))
    group = tables.group_heading(headings, data) if listed else None
    home, parts = str(root.resolve()), {}
    for split, paths in members.items():
        files = [os.path.join(home, path) for path in paths]  # noqa: PTH118 (much faster)
        columns = _columns(paths, headings, listed)
        names = np.array([labels[path] for path in paths])
        groups = columns[group] if group else None
        parts[split] = Part(files, names, stamp(files), np.array(paths), groups, columns)
    return parts


def _columns(
    paths: list[str], headings: list[str], listed: Sequence[Reading]
) -> dict[str, np.ndarray]:
    cells: dict[str, dict[str, str]] = {heading: {} for heading in headings}
    for reading in listed:
        for heading, column in reading.columns.items():
            cells[heading].update(
                (p, column[row]) for p, row in reading.rows.items() if column[row]
            )
    return {name: tables.text_array([by.get(p, "") for p in paths]) for name, by in cells.items()}
