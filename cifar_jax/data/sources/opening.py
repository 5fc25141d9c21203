"""Each kind of source, read into a `Source`."""

import dataclasses
import os
import re
from pathlib import Path

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.sources import cifar, digits, folders, npz, records, tables, tfds
from cifar_jax.data.sources.archives import is_archive, unpacked
from cifar_jax.data.sources.listing import is_picture, suffix_of, walk
from cifar_jax.data.sources.source import (
    SPLIT_WORDS,
    UNSPLIT,
    Source,
    one_for_each_split,
    split_named,
)
from cifar_jax.data.sources.table_choice import TABLE_SUFFIXES, label_tables
from cifar_jax.errors import InputError


def open_source(data: ConfigDict) -> Source:
    """The source that `data.source` names, with its parts in order and none of them empty."""
    source = _read(data)
    order = (UNSPLIT, *SPLIT_WORDS)
    parts = {n: source.parts[n] for n in order if n in source.parts and len(source.parts[n].labels)}
    if not parts:
        raise InputError(f"{data.source} holds no images")
    if list(parts) == ["train"]:  # one split is no split
        parts = {UNSPLIT: parts["train"]}
    if source.layout:
        notice(f"{data.source}: {source.layout}")
    return dataclasses.replace(source, parts=parts)


def _read(data: ConfigDict) -> Source:
    name = data.source
    if name in cifar.SETS:
        return cifar.read_named(name)
    if name == "digits":
        return digits.read()
    if name.startswith("tfds:"):
        return tfds.read(name.removeprefix("tfds:"))
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (leaves an unknown ~name as it is)
    if not os.path.exists(path):  # noqa: PTH110 (false too where we may not look)
        raise InputError(
            f"the data source {name} does not exist; give a path, cifar10, cifar100, digits "
            "or tfds:NAME"
        )
    if path.is_dir():
        return _read_folder(path, data)
    if is_archive(path):
        return _read_folder(_inside_top_folder(unpacked(path)), data, confined=True)
    return _read_file(path, data)


def _read_file(path: Path, data: ConfigDict) -> Source:
    suffix = suffix_of(path.name)
    if split_named(path.name) == "train" and suffix != "npz":
        notice(f"only {path.name} is read; give its folder to use the splits beside it too")
    if suffix == "npz":
        return npz.read(path)
    if suffix in TABLE_SUFFIXES or suffix == "txt":
        return tables.read(path.parent, {UNSPLIT: path.name}, data)
    if suffix in records.SUFFIXES:
        return records.read(path.parent, {UNSPLIT: path.name}, data.record_shape)
    if suffix in ("xlsx", "xls", "ods", "numbers"):
        raise InputError(f"{path} is a spreadsheet; save it as CSV UTF-8, and give that file")
    raise InputError(
        f"{path} is not a data source; give a folder, a zip or tar archive, a label table (.csv), "
        "a record file (.dat) or an .npz"
    )


def _read_folder(root: Path, data: ConfigDict, confined: bool = False) -> Source:
    """A `confined` folder came from an archive, and may not name files outside itself."""
    files = _without_runs(list(walk(str(root))))
    pictures = [file for file in files if is_picture(f"{root}/{file}")]
    has_classes = folders.has_classes(pictures)
    if pictures and (found := label_tables(root, files, has_classes, data)):
        return tables.read(root, one_for_each_split(found, data.source), data, pictures, confined)
    if not has_classes:
        for edition in cifar.SETS.values():
            if source := cifar.read_folder(root, edition):
                return source
        if found := [file for file in files if suffix_of(file) in records.SUFFIXES]:
            return records.read(root, one_for_each_split(found, data.source), data.record_shape)
    if not pictures:
        inner = [file for file in files if suffix_of(file) == "npz" or is_archive(root / file)]
        advice = f"{inner[0]} in it" if inner else "a folder of class folders"
        raise InputError(f"{data.source} holds no images; give {advice} as the source")
    return folders.read(root, pictures, data.source)


def _without_runs(files: list[str]) -> list[str]:
    """Someone who trains on `.` gets `runs/` inside the source. Its figures are not a class."""
    ours = re.compile(r"runs/(inspect/[^/]+\.png|[^/]+/config\.json)")
    if not any(map(ours.fullmatch, files)):
        return files
    return [file for file in files if not file.startswith("runs/")]


def _inside_top_folder(folder: Path) -> Path:
    """An archive's one top folder stands for the archive, unless it is a class or a split."""

    def folders_and_tables(home: Path) -> list[Path]:
        return [p for p in home.iterdir() if p.is_dir() or suffix_of(p.name) in TABLE_SUFFIXES]

    tops = folders_and_tables(folder)
    if len(tops) != 1 or not tops[0].is_dir() or split_named(tops[0].name, only=True):
        return folder
    return tops[0] if folders_and_tables(tops[0]) else folder
