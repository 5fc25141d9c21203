"""Each kind of source, read into a `Source`."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.console import notice
from cifar_jax.data.sources import cifar, digits, npz, picture_sets, records, shards, tables, tfds
from cifar_jax.data.sources.archives import is_archive, unpacked
from cifar_jax.data.sources.inventory import (
    SPREADSHEET_SUFFIXES,
    Inventory,
    counted,
    describe_others,
    is_document,
    is_our_folder,
    take_inventory,
)
from cifar_jax.data.sources.listing import folder_of, suffix_of
from cifar_jax.data.sources.source import (
    SPLIT_WORDS,
    UNSPLIT,
    Source,
    one_for_each_split,
    split_named,
)
from cifar_jax.data.sources.table_formats import TABLE_SUFFIXES
from cifar_jax.errors import InputError

BUILTIN = "builtin:"  # before a named set, where a folder has the same name
NAMED_SETS = (*cifar.SETS, "digits")


def open_source(data: DataConfig) -> Source:
    """The source that `data.source` names, with its parts in order and none of them empty.

    It prints how the source was understood, and what in it was set aside.

    Raises:
        InputError: if the source cannot be read, or can be read in more than one way.
    """
    try:
        source = _read(data)
    except InputError as error:
        if not data.ignore:
            raise
        # Advice to ignore something more must keep what is ignored already.
        advice = str(error).replace("data.ignore='", f"data.ignore='{data.ignore},")
        raise InputError(advice) from error
    order = (UNSPLIT, *SPLIT_WORDS)
    parts = {n: source.parts[n] for n in order if n in source.parts and len(source.parts[n].labels)}
    if not parts:
        raise InputError(f"{data.source} holds no images")
    if list(parts) == ["train"]:  # one split is no split
        parts = {UNSPLIT: parts["train"]}
    if source.layout:
        notice(f"{data.source}: {source.layout}")
    for sentence in source.set_aside:
        notice(sentence)
    return dataclasses.replace(source, parts=parts)


def is_published(source: str) -> bool:
    """Whether anyone can get these images by this name. A TFDS set may be the user's own."""
    return source.removeprefix(BUILTIN) in NAMED_SETS


def source_root(name: str) -> Path | None:
    """The folder that a source's `Part.paths` start from, found without reading any labels.

    It is None for a named set, for a file of arrays or records, and for a path that is not there.
    """
    path = _expanded(name)
    if is_published(name) or name.startswith("tfds:") or not os.path.exists(path):  # noqa: PTH110
        return None
    if path.is_dir():
        return path
    if is_archive(path):
        return _inside_top_folder(unpacked(path))
    return path.parent if suffix_of(path.name) in TABLE_SUFFIXES else None


def _expanded(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (leaves an unknown ~name as it is)


def _read(data: DataConfig) -> Source:
    name = data.source
    if is_published(name):
        _require_no_namesake(name)
        name = name.removeprefix(BUILTIN)
        return digits.read() if name == "digits" else cifar.read_named(name)
    if name.startswith("tfds:"):
        return tfds.read(name.removeprefix("tfds:"))
    path = _expanded(name)
    if not os.path.exists(path):  # noqa: PTH110 (false too where we may not look)
        raise InputError(
            f"the data source {name} does not exist; give a path, cifar10, cifar100, digits "
            "or tfds:NAME"
        )
    if path.is_dir():
        return _read_folder(path, take_inventory(path, data.ignore), data)
    if is_archive(path):
        return _read_archive(unpacked(path), data)
    return _read_file(path, data)


def _require_no_namesake(name: str) -> None:
    """A folder of the user's own data that is named as a built-in set could be meant instead."""
    folder = Path(name)
    if not folder.is_dir() or is_our_folder(folder):
        return
    if name in cifar.SETS and any((folder / own).is_dir() for own in cifar.SETS[name].folders):
        return
    found = take_inventory(folder)
    if found.pictures or any(suffix_of(f) in ("npz", "parquet", "dat") for f in found.files):
        raise InputError(
            f"'{name}' is both a built-in set and a folder here; write ./{name} for the folder, or "
            f"{BUILTIN}{name} for the built-in set"
        )


def _read_file(path: Path, data: DataConfig) -> Source:
    suffix = suffix_of(path.name)
    if split_named(path.name) == "train" and suffix != "npz":
        notice(f"only {path.name} is read; give its folder to use the splits beside it too")
    if suffix == "npz":
        return npz.read(path)
    if suffix == "parquet" and shards.holds_pictures(path):
        return shards.read(path.parent, [path.name], data)
    if suffix in TABLE_SUFFIXES:
        return picture_sets.read_table(path, data)
    if suffix in records.SUFFIXES:
        return records.read(path.parent, {UNSPLIT: path.name}, data.record_shape)
    if suffix in SPREADSHEET_SUFFIXES:
        raise InputError(f"{path} cannot be read; save it as .xlsx or CSV UTF-8, and give that")
    raise InputError(
        f"{path} is not a data source; give a folder, a zip or tar archive, a label table (.csv, "
        ".jsonl, .xlsx, .parquet or .txt), a record file (.dat) or an .npz"
    )


def _read_folder(root: Path, found: Inventory, data: DataConfig, confined: bool = False) -> Source:
    """A `confined` folder came from an archive, and may not name files outside itself."""
    # A few pictures in one place may only illustrate a set that is packed in files.
    if len(set(map(folder_of, found.pictures))) < 2 and (source := _read_packed(root, found, data)):
        return source
    if found.pictures:
        return picture_sets.read_folder(root, found, data, confined)
    if inner := [f for f in found.others if is_archive(root / f)]:
        raise InputError(f"{data.source} holds no images; give {inner[0]} in it as the source")
    if listed := [file for file in found.documents if suffix_of(file) in ("csv", "tsv")]:
        raise tables.no_pictures(root / listed[0])
    others = "".join(f" ({sentence})" for sentence in describe_others(found.files))
    raise InputError(f"{data.source} holds no images{others}; give a folder of class folders")


def _read_packed(root: Path, found: Inventory, data: DataConfig) -> Source | None:
    """The set in a folder whose pictures are inside CIFAR's batches, shards, records or arrays."""
    for edition in cifar.SETS.values():
        if source := cifar.read_folder(root, edition):
            return source
    parquet = [file for file in found.documents if suffix_of(file) == "parquet"]
    arrays = [file for file in found.others if suffix_of(file) == "npz"]
    if used := [file for file in parquet if shards.holds_pictures(root / file)]:
        source = shards.read(root, used, data)
    elif found.pictures and found.documents:
        return None
    elif used := [file for file in found.others if suffix_of(file) in records.SUFFIXES]:
        source = records.read(root, one_for_each_split(used, data.source), data.record_shape)
    elif (used := arrays) and not found.pictures:
        source = npz.read_each(root, one_for_each_split(used, data.source))
    else:
        return None
    unused = sorted(set(found.files) - set(used))
    set_aside = [f"not read: {counted(unused, 'file')}"] if unused else []
    return dataclasses.replace(source, set_aside=found.set_aside + source.set_aside + set_aside)


def _read_archive(folder: Path, data: DataConfig) -> Source:
    root = _inside_top_folder(folder)
    if root == folder or not any(is_document(path.name) for path in folder.iterdir()):
        return _read_folder(root, take_inventory(root, data.ignore), data, confined=True)
    # A list lies beside the top folder. It is read too, but paths still start inside that folder.
    found, top = take_inventory(folder, data.ignore), f"{root.name}/"
    found.pictures = [picture for picture in found.pictures if picture.startswith(top)]
    source = _read_folder(folder, found, data, confined=True)
    parts = {
        split: dataclasses.replace(part, paths=np.array([p.removeprefix(top) for p in part.paths]))
        for split, part in source.parts.items()
        if part.paths is not None
    }
    return dataclasses.replace(source, parts=source.parts | parts)


def _inside_top_folder(folder: Path) -> Path:
    """An archive's one top folder stands for the archive, unless it is a class or a split."""

    def folders_and_tables(home: Path) -> list[Path]:
        return [p for p in home.iterdir() if p.is_dir() or suffix_of(p.name) in ("csv", "tsv")]

    tops = folders_and_tables(folder)
    if len(tops) != 1 or not tops[0].is_dir() or split_named(tops[0].name, only=True):
        return folder
    return tops[0] if folders_and_tables(tops[0]) else folder
