"""Find the picture that a table's cell names."""

import os
import posixpath
import re
import unicodedata
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from cifar_jax.data.sources.inventory import take_inventory
from cifar_jax.data.sources.listing import folder_of, is_picture
from cifar_jax.data.sources.readings import TRAIN_BY_DEFAULT
from cifar_jax.data.sources.source import split_named

ELSEWHERE = re.compile(r"/|[A-Za-z]+:/")  # how an absolute path or a URL starts
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name


class FileFinder:
    """Looks among the pictures under `root`; and wherever a cell points, unless `confined`.

    Without a list of `pictures`, the folder is listed only when a cell is not a plain path.
    """

    def __init__(self, root: Path, pictures: list[str] | None, confined: bool = False) -> None:
        self.root, self._given, self._confined = root, pictures, confined
        self._known = set(pictures or ())

    def candidates(self, cell: str, home: str, split: str | None = None) -> list[str]:
        """Paths from the root that `cell`, in a table in the folder `home`, could mean."""
        if not home and cell in self._known:
            return [cell]
        if not cell:
            return []
        written = posixpath.normpath(cell.replace("\\", "/"))
        is_absolute = bool(ELSEWHERE.match(written))
        path = posixpath.normpath(posixpath.join(home, written))
        if path in self._known or self._is_unlisted_picture(path, is_absolute):
            return [path]

        # The cell may lack folders or the extension, or be a path on another machine.
        wanted = "/" + _folded(written).lstrip("/")
        found = self._ending_in(wanted) if not is_absolute else self._moved(wanted)
        split = split and split.replace(TRAIN_BY_DEFAULT, "train")
        # Of `train/1.jpg` and `test/1.jpg`, a row means the one in its own split's folder.
        if split and split in self._folder_splits.values():
            own = [p for p in found if self._folder_splits[folder_of(p)] in (split, None)]
            # A validation list may well be drawn from the training folder.
            found = own or (found if split == "validation" else [])
        if len(found) > 1 and home:
            return [picture for picture in found if picture.startswith(f"{home}/")] or found
        return found

    def _is_unlisted_picture(self, path: str, is_absolute: bool) -> bool:
        is_outside = is_absolute or path.startswith("../")
        if self._confined if is_outside else self._given is not None:
            return False
        file = os.path.join(self.root, path)  # noqa: PTH118 (much faster)
        return os.path.isfile(file) and is_picture(file)  # noqa: PTH113

    def _ending_in(self, wanted: str) -> list[str]:
        ending = "/".join(wanted.split("/")[1:][-2:])
        index = self._by_folder_and_name if "/" in ending else self._by_name
        found = index.get(ending, [])
        return [p for p in found if any(form.endswith(wanted) for form in _spellings(p))]

    def _moved(self, wanted: str) -> list[str]:
        """The pictures that share the longest ending with a path from another machine."""
        *folders, name = wanted.split("/")
        for spelled in dict.fromkeys((name, unquote(name), UPLOAD_PREFIX.sub("", name))):
            for start in range(1, len(folders) + 1):
                if found := self._ending_in("/".join(["", *folders[start:], spelled])):
                    # `/old/dog/1.jpg` is missing, and not `cat/1.jpg`, if there is a `dog/` here.
                    is_missing = start == len(folders) and folders[-1] in self._folder_names
                    return [] if is_missing else found
        return []

    @cached_property
    def _pictures(self) -> list[str]:
        return take_inventory(self.root).pictures if self._given is None else self._given

    @cached_property
    def _folder_splits(self) -> dict[str, str | None]:
        return {folder: split_of_folder(folder) for folder in set(map(folder_of, self._pictures))}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(posixpath.basename(folder)) for folder in self._folder_splits if folder}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return self._index(1)

    @cached_property
    def _by_folder_and_name(self) -> dict[str, list[str]]:
        return self._index(2)

    def _index(self, depth: int) -> dict[str, list[str]]:
        """Each picture under the last `depth` parts of its path, with and without the extension."""
        index: dict[str, list[str]] = {}
        for picture in self._pictures:
            for form in _spellings("/".join(picture.split("/")[-depth:])):
                index.setdefault(form[1:], []).append(picture)
        return index


def split_of_folder(folder: str) -> str | None:
    """The split that a folder, or one above it, is plainly named for."""
    return next(filter(None, (split_named(name, only=True) for name in folder.split("/"))), None)


def _spellings(path: str) -> set[str]:
    folded = "/" + _folded(path)
    stem, _, extension = folded.rpartition(".")
    return {folded, stem} if stem and "/" not in extension else {folded}


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
