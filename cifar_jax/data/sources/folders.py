"""Pictures in class folders, with or without split folders above or inside them."""

import unicodedata
from pathlib import Path

from cifar_jax.console import notice
from cifar_jax.data.sources.source import (
    UNSPLIT,
    Part,
    Source,
    one_for_each_split,
    some,
    split_named,
    words_of,
)
from cifar_jax.errors import InputError

UNLABELLED_WORDS = {"unlabeled", "unlabelled"}
TO_PREDICT_WORDS = {"pred", "predict", "prediction", "inference"}  # beside split folders


class Folder:
    """The pictures under one folder. Paths are relative to the source."""

    def __init__(self, paths: list[str], path: str = "") -> None:
        self.paths, self.path = paths, path
        self.loose: list[str] = []
        below: dict[str, list[str]] = {}
        for file in paths:
            name, slash, _ = file[len(path) :].partition("/")
            (below.setdefault(name, []) if slash else self.loose).append(file)
        self.folders = {name: Folder(files, f"{path}{name}/") for name, files in below.items()}


def has_classes(pictures: list[str]) -> bool:
    """Whether two or more folders could be classes."""
    homes = {path.rpartition("/")[0] for path in pictures}
    names = {home.rpartition("/")[2] for home in homes if home}
    return len([name for name in names if not split_named(name, only=True)]) > 1


def read(root: Path, pictures: list[str], name: str) -> Source:
    strays: list[str] = []
    top = _unwrapped(Folder(pictures), strays)
    layout, splits = _layout(top, strays, name)
    if not any(splits.values()):
        raise InputError(
            f"the images in {name} have no labels; put them in a folder for each class, or add a "
            "labels.csv with the columns file and label (`cifar-jax predict` needs no labels)"
        )
    parts = {}
    for split, classes in splits.items():
        paths = [path for folder in classes.values() for path in folder.paths]
        # macOS spells an accented name with other code points than other systems do.
        names = {unicodedata.normalize("NFC", label): None for label in classes}
        if len(names) < len(classes):
            raise InputError(f"two class folders of {name} have the same name; merge them")
        sizes = (len(folder.paths) for folder in classes.values())
        labels = [label for label, size in zip(names, sizes, strict=True) for _ in range(size)]
        parts[split] = Part.of_files(root, paths, labels)
    skipped = [{"path": path, "reason": "it is in no class folder"} for path in strays]
    return Source(parts, skipped=skipped, layout=layout)


def _layout(top: Folder, strays: list[str], name: str) -> tuple[str, dict[str, dict[str, Folder]]]:
    """The layout in words, and each split's class folders."""
    if _has_split_folders(top):
        return _split_folders(top, strays, name)
    if all(split_named(child, only=True) for child in top.folders):
        return "", {}

    inner = [tuple(folder.folders) for folder in top.folders.values()]
    if any(inner) and all(split_named(child, only=True) for names in inner for child in names):
        splits: dict[str, dict[str, Folder]] = {}
        for label, folder in top.folders.items():
            strays += folder.loose
            for split, child in one_for_each_split(folder.folders, name).items():
                splits.setdefault(split, {})[label] = folder.folders[child]
        return "class folders, with split folders inside each", splits
    if len(inner) > 1 and len(set(inner)) == 1 and len(inner[0]) > 1:
        raise InputError(
            f"the layout of {name} is ambiguous: the classes could be {some(top.folders)} or "
            f"{some(inner[0])}; name split folders train, val and test, or add a labels.csv"
        )
    return "a folder for each class, and no splits", {UNSPLIT: top.folders}


def _split_folders(
    top: Folder, strays: list[str], name: str
) -> tuple[str, dict[str, dict[str, Folder]]]:
    named = one_for_each_split(top.folders, name)
    splits: dict[str, dict[str, Folder]] = {}
    for split in sorted(named, key=lambda split: split != "train"):
        folder, known = top.folders[named[split]], splits.get("train", {})
        if not known.keys() & folder.folders.keys():  # or `val/cat/` would pass for a wrapper
            folder = _unwrapped(folder, strays, drop_unlabelled=False)
        else:
            strays += folder.loose
        only = next(iter(folder.folders)) if len(folder.folders) == 1 else None
        # Other libraries make people wrap unlabelled pictures in a folder such as `test/images/`.
        is_wrapper = only and only not in known and split_named(f"{split} {only}", only=True)
        if folder.folders and not is_wrapper:
            splits[split] = folder.folders
        else:
            _say_unlabelled(folder)
    described = ", ".join(f"{split} is {top.folders[named[split]].path}" for split in splits)
    return f"class folders inside split folders: {described}", splits


def _unwrapped(folder: Folder, strays: list[str], drop_unlabelled: bool = True) -> Folder:
    """Step through folders that only wrap the data, and set aside what has no label."""
    while True:
        for name in list(folder.folders):
            if drop_unlabelled and len(folder.folders) > 1 and _is_unlabelled(name, folder):
                _say_unlabelled(folder.folders.pop(name))
        if folder.folders:
            strays += folder.loose
        children = list(folder.folders.items())
        if len(children) != 1 or not children[0][1].folders:
            return folder
        folder = children[0][1]


def _is_unlabelled(name: str, parent: Folder) -> bool:
    words = set(words_of(name))
    if words & UNLABELLED_WORDS or (words & TO_PREDICT_WORDS and _has_split_folders(parent)):
        return True
    return not parent.folders[name].folders and split_named(name, only=True) == "test"


def _has_split_folders(folder: Folder) -> bool:
    """A folder named `train` with no folders in it is a class, like `car`."""
    return any(split_named(name) and child.folders for name, child in folder.folders.items())


def _say_unlabelled(folder: Folder) -> None:
    notice(
        f"the {len(folder.paths):,} images in {folder.path} have no labels and are not used; "
        "`cifar-jax predict` can classify them"
    )
