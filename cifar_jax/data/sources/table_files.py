"""Find the picture that a label table's cell names."""

import os
import posixpath
import unicodedata
from functools import cached_property
from pathlib import Path, PureWindowsPath

from cifar_jax.data.sources.listing import is_picture, walk
from cifar_jax.data.sources.source import split_named


class FileFinder:
    """Looks under `root`; and wherever a cell points, unless `confined`."""

    def __init__(self, root: Path, pictures: list[str] | None, confined: bool) -> None:
        self.root, self.pictures, self.confined = root, pictures, confined

    def candidates(self, cell: str, home: str, split: str) -> list[str]:
        """Paths from the root that `cell`, in a table in the folder `home`, could mean."""
        written = cell.replace("\\", "/")
        path = posixpath.normpath(posixpath.join(home, written))
        is_absolute = bool(PureWindowsPath(written).anchor)
        may_look = not (self.confined and (is_absolute or path.startswith("../")))
        if may_look and os.path.isfile(os.path.join(self.root, path)):  # noqa: PTH113, PTH118
            return [path]

        # The cell may lack folders or the extension, or be a path on another machine.
        wanted = "/" + _folded(posixpath.normpath(written)).lstrip("/")
        found = [
            picture
            for picture, spelled in self._by_name.get(posixpath.basename(wanted), [])
            if spelled.endswith(wanted) or (is_absolute and wanted.endswith(spelled))
        ]
        # Of `train/1.jpg` and `test/1.jpg`, a row means the one in its own split's folder.
        if split in self._split_folders:
            return [picture for picture in found if _split_of(picture) in (split, None)]
        return found

    @cached_property
    def _split_folders(self) -> set[str | None]:
        return {_split_of(folder + "/") for folder in set(map(posixpath.dirname, self._listed))}

    @cached_property
    def _listed(self) -> list[str]:
        if self.pictures is not None:
            return self.pictures
        return [file for file in walk(str(self.root)) if is_picture(f"{self.root}/{file}")]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """Each picture and its folded path, under its name with and without the extension."""
        index: dict[str, list[tuple[str, str]]] = {}
        for picture in self._listed:
            folded = "/" + _folded(picture)
            for spelled in {folded, posixpath.splitext(folded)[0]}:
                index.setdefault(posixpath.basename(spelled), []).append((picture, spelled))
        return index


def _split_of(path: str) -> str | None:
    return next(filter(None, (split_named(name, only=True) for name in path.split("/")[:-1])), None)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
