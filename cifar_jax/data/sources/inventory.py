"""Sort the files of a folder: pictures, documents that could hold labels, and all the rest."""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cifar_jax.data.sources.listing import folder_of, is_picture, name_of, stem_of, suffix_of, walk
from cifar_jax.data.sources.masks import masks_among
from cifar_jax.data.sources.source import some
from cifar_jax.data.sources.table_formats import TABLE_SUFFIXES
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.runs.folder import SWEEP_FILE, is_run, is_sweep

# Formats that are not read here, but that people keep labels in.
MARKUP_SUFFIXES = ("xml", "yaml", "yml")
SPREADSHEET_SUFFIXES = ("xls", "ods", "numbers")
BINARY_SUFFIXES = ("mat", "npy", "pkl", "pickle", "pt", "h5", "hdf5", "db", "sqlite", "arrow")
DOCUMENT_SUFFIXES = {*TABLE_SUFFIXES, *MARKUP_SUFFIXES, *SPREADSHEET_SUFFIXES, *BINARY_SUFFIXES}
PAPERWORK = re.compile(
    r"(?!.*\.(csv|tsv|xlsx)$)(.*read_?me.*"
    r"|(licen[cs]es?|copying|copyright|citation|changelog|authors|credits|attribution)(\.|$))",
    re.IGNORECASE,
)

# A bundle has no run.json, and a saved model no config.json. These files and keys mark them.
MARKER_KEYS = {
    "config.json": {"data", "model", "augment", "optimizer"},
    "model.json": {"format_version", "sha256"},
}
MARKERS = ("run.json", SWEEP_FILE, *MARKER_KEYS)
OUR_FILES = re.compile(
    r"(.*/)?(runs/(inspect|compare|explain)/.*|(weights|preprocessing)\.npz|model\.pt"
    r"|[^/]*\.(onnx|stablehlo)(\.json)?)"
)


@dataclass(eq=False)
class Inventory:
    """The files of a source, as paths from its root, in the order of `walk`."""

    pictures: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)  # which could hold labels or splits
    others: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)  # what was left out, in sentences

    @property
    def files(self) -> list[str]:
        return [*self.pictures, *self.documents, *self.others]


def take_inventory(root: Path, ignore: str | None = None) -> Inventory:
    """List `root`, without our own outputs, masks, a README, and what `ignore` names."""
    found = Inventory()
    files = _without_our_outputs(root, list(walk(str(root))))
    if ignore:
        is_ignored = ignored_by(ignore)
        if left_out := set(filter(is_ignored, files)):
            files = [file for file in files if file not in left_out]
            found.set_aside.append(f"data.ignore leaves out {counted(sorted(left_out), 'file')}")
    for file in files:
        if is_document(file):
            found.documents.append(file)
        elif is_picture(f"{root}/{file}"):
            found.pictures.append(file)
        elif not PAPERWORK.match(name_of(file)):
            found.others.append(file)
    if masks := masks_among(root, found.pictures):
        found.pictures = [picture for picture in found.pictures if picture not in masks]
        found.set_aside.append(f"masks are not used: {counted(sorted(masks), 'image')}")
    return found


def is_document(file: str) -> bool:
    """Whether a file is of a kind that could hold labels or splits."""
    return suffix_of(file) in DOCUMENT_SUFFIXES and not PAPERWORK.match(name_of(file))


def ignored_by(ignore: str | None) -> Callable[[str], bool]:
    """A test of whether `data.ignore` names a path, a folder above it, or a column's heading."""
    names = [name.strip().removeprefix("./").strip("/") for name in (ignore or "").split(",")]
    patterns = [form for name in names if name for form in (name, f"{name}/*")]
    patterns += [f"*/{pattern}" for pattern in patterns]
    matcher = re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
    return lambda path: bool(matcher.match(path))


def counted(files: list[str], noun: str) -> str:
    """`12 images, such as 'a/1.png'`, or the names themselves if they are few."""
    if len(files) <= 3:
        return f"{len(files)} {noun}{'s' * (len(files) > 1)}, {some(files)}"
    return f"{len(files):,} {noun}s, such as '{files[0]}'"


def describe_others(files: list[str]) -> list[str]:
    """A sentence that counts, by their kind, the files that are not pictures."""
    kinds = Counter(f".{suffix_of(f)}" if stem_of(f) != name_of(f) else "" for f in files)
    counts = ", ".join(f"{n:,} {kind or 'with no extension'}" for kind, n in kinds.most_common(8))
    sentence = f"files that are not pictures of a known format are not used: {counts}"
    return [f"{sentence}; one is '{files[0]}'"] if files else []


def is_our_folder(folder: Path) -> bool:
    """Whether a run, a sweep or a saved model is in `folder`, finished or not."""
    if is_run(folder) or is_sweep(folder):
        return True
    for name, keys in MARKER_KEYS.items():
        with suppress(InputError):
            if isinstance(content := read_json(folder / name), dict) and keys <= content.keys():
                return True
    return folder.parent.name == "runs" and (folder / "config.json").is_file()


def _without_our_outputs(root: Path, files: list[str]) -> list[str]:
    """Someone who trains on `.` gets runs inside the source. Their figures are not a class."""
    marked = {folder_of(file) for file in files if file.endswith(MARKERS)}
    ours = tuple(f"{folder}/" for folder in marked if folder and is_our_folder(root / folder))
    return [file for file in files if not file.startswith(ours) and not OUR_FILES.fullmatch(file)]
