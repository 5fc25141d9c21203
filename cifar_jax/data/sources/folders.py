"""What the folders say: split folders, and class folders above or inside them."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from cifar_jax.data.sources.listing import by_folder, folder_of, folder_tree, name_of
from cifar_jax.data.sources.masks import PICTURE_FOLDERS
from cifar_jax.data.sources.readings import FOLDERS, TRAIN_BY_DEFAULT, Reading
from cifar_jax.data.sources.source import (
    SPLIT_WORDS,
    UNLABELLED_NAMES,
    UNSPLIT,
    one_for_each_split,
    plain,
    some,
    split_named,
    words_of,
)
from cifar_jax.errors import InputError

TO_PREDICT_WORDS = {"pred", "predict", "prediction", "inference"}  # beside split folders
BATCH_WORDS = {"batch", "part", "shard", "chunk", "folder", "fold", "upload"} | PICTURE_FOLDERS
EXPERIMENT_CLASSES = {"control", "controls", "reference", "placebo"}  # beside which `test` is one

Names = tuple[str, ...]  # the folders of a path


@dataclass(eq=False)
class ClassFolders:
    """The classes that the folders give, and how far they can be trusted."""

    reading: Reading = field(default_factory=lambda: Reading("the class folders"))
    doubt: InputError | None = None  # to raise, unless something else gives the labels
    strays: list[str] = field(default_factory=list)  # pictures that lie beside the class folders

    @property
    def are_batches(self) -> bool:
        """Whether the folders are named as `batch1` and `batch2` are, and not as classes."""
        return all(BATCH_WORDS.intersection(words_of(name)) for name in self.reading.classes)


def split_folders(folders: Iterable[str], mixed: Collection[str] = ()) -> dict[str, str]:
    """The split of each folder that stands for one, by its path.

    A folder named `train` may be a class, like `car`. It is a split if it has no class beside it,
    or if it holds classes: in folders, or because it is among the `mixed` ones.
    """
    tree = folder_tree(folders)

    def named(path: str, only: bool = False) -> str | None:
        return split_named(name_of(path), only)

    found, waiting = {}, [""]
    while waiting:
        paths = tree.get(waiting.pop(), [])
        splits = {path: split for path in paths if (split := named(path))}
        holding = {path for path in splits if path in tree or path in mixed}
        # Two splits side by side may have any names, such as `seg_train` and `seg_test`.
        are_several = len(set(splits.values())) > 1 and (holding or len(splits) == len(paths))
        for path in paths:
            inner = set(map(named, tree.get(path, ())))
            is_wrapper = len(paths) == 1 and len(inner) > 1 and None not in inner
            is_plain = named(path, only=True) and (len(paths) == 1 or path in holding)
            if path in splits and (are_several or is_plain) and not is_wrapper:
                found[path] = splits[path]
            else:
                waiting.append(path)
    return found


def read_splits(pictures: Iterable[str], labels: Mapping[str, str]) -> Reading:
    """The splits by the folders, for pictures that have `labels` from somewhere."""
    contents = by_folder(pictures)
    mixed = {f for f, files in contents.items() if len(set(map(labels.get, files)) - {None}) > 1}
    found = split_folders(contents, mixed)
    homes = {split: home for home, split in reversed(found.items())}
    examples = (f"{split} is {homes[split]}/" for split in SPLIT_WORDS if split in homes)
    like = "as in: " if len(homes) < len(found) else ""
    reading = Reading(f"the split folders ({like}{', '.join(examples)})")
    for folder, files in contents.items():
        if split := found.get(_split_folder_above(folder, found)):
            reading.splits.update(dict.fromkeys(files, split.replace("train", TRAIN_BY_DEFAULT)))
    return reading


def read_classes(pictures: list[str], name: str, chosen: bool) -> ClassFolders:
    """The class folders of the source `name`. If they were `chosen`, odd names raise no doubt."""
    contents = by_folder(pictures)
    homes = split_folders(contents)
    wrapper = posixpath.commonpath(list(contents))
    # Each split's folders, as their names would be without the split folder.
    splits: dict[str, dict[str, Names]] = {}
    for folder in contents:
        home = _split_folder_above(folder, homes)
        names = f"{folder_of(home)}/{folder[len(home) :]}".split("/")
        if not _is_unlabelled(folder.removeprefix(wrapper), beside_splits=bool(homes) and not home):
            splits.setdefault(homes.get(home, UNSPLIT), {})[folder] = tuple(filter(None, names))

    found = ClassFolders()
    known: set[str] = set()
    labels: dict[str, str] = {}
    for split in sorted(splits, key=lambda split: (split != "train", split != UNSPLIT)):
        classes = _classes(splits[split], known)
        if classes or split == UNSPLIT:
            found.strays += [p for f in splits[split] if f not in classes for p in contents[f]]
        known = known or set(classes.values())
        labels |= classes
        if split in ("train", UNSPLIT) and not chosen:
            found.doubt = found.doubt or _doubt_about_classes(splits[split], classes, name)
    for folder, label in labels.items():
        # macOS spells an accented name with other code points than other systems do.
        spelled = unicodedata.normalize("NFC", label)
        found.reading.labels.update(dict.fromkeys(contents[folder], spelled))
    used = {_split_folder_above(folder, homes) for folder in labels}
    found.doubt = _doubt_about_splits(used, labels, homes, name) or found.doubt
    return found


def _split_folder_above(folder: str, homes: Collection[str]) -> str:
    while folder and folder not in homes:
        folder = folder_of(folder)
    return folder


def _is_unlabelled(folder: str, beside_splits: bool) -> bool:
    words = set(words_of(folder))
    is_named = words & UNLABELLED_NAMES or UNLABELLED_NAMES & set(map(plain, folder.split("/")))
    return bool(is_named or (beside_splits and words & TO_PREDICT_WORDS))


def _classes(folders: dict[str, Names], known: set[str]) -> dict[str, str]:
    """Each folder's class: its first name, after those that only wrap the data."""
    depth = 0
    while True:
        names = {folder: path[depth] for folder, path in folders.items() if len(path) > depth}
        different = set(names.values())
        if len(different) != 1 or different & known:
            return names
        if all(len(path) <= depth + 1 for path in folders.values()):
            # Other libraries make people wrap unlabelled pictures in a folder: `test/images/`.
            (only,) = different
            is_wrapper = plain(only) in PICTURE_FOLDERS or split_named(f"test {only}", only=True)
            return {} if is_wrapper or split_named(only) else names
        depth += 1


def _doubt_about_classes(
    folders: dict[str, Names], classes: dict[str, str], name: str
) -> InputError | None:
    inner: dict[str, set[str]] = {}
    for folder, label in classes.items():
        path = folders[folder]
        inner.setdefault(label, set()).update(path[path.index(label) + 1 :][:1])
    if len({unicodedata.normalize("NFC", label) for label in inner}) < len(inner):
        return InputError(f"two class folders of {name} have the same name; merge them")
    if len(inner) < 2:
        return None
    confirm = f"set data.label_column={FOLDERS}"
    ((usual, count),) = Counter(map(frozenset, inner.values())).most_common(1)
    if len(usual) > 1 and count > len(inner) / 2:
        return InputError(
            f"the layout of {name} is ambiguous: the classes could be {some(inner)} or "
            f"{some(sorted(usual))}; for the first, {confirm}; otherwise name split folders train, "
            "val and test, or add a labels.csv"
        )
    for label, names in inner.items():
        if len(names) > 1 and label not in names and names <= inner.keys():
            return InputError(
                f"the folder '{label}' of {name} holds the classes again, and may be a split; name "
                f"it val or test, or set data.ignore='{label}'; if it is a class, {confirm}"
            )
        is_held_out = split_named(label, only=True) in ("test", "validation")
        is_class = plain(label) == "valid" or EXPERIMENT_CLASSES & set(map(plain, inner))
        if is_held_out and not is_class:
            return InputError(
                f"the folder '{label}' of {name} could be a class, or pictures with no labels; if "
                f"it is a class, {confirm}, and if not, set data.ignore='{label}'"
            )
        if re.sub(r"(part)?\d+$", "", plain(label)) in PICTURE_FOLDERS - {"image", "jpg"}:
            return InputError(
                f"the folders {some(inner)} of {name} do not look like classes; give the folder "
                f"that holds the class folders, or add a labels.csv; if they are classes, {confirm}"
            )
    return None


def _doubt_about_splits(
    used: set[str], labels: dict[str, str], homes: dict[str, str], name: str
) -> InputError | None:
    siblings: dict[str, list[str]] = {}
    for home in sorted(filter(None, used)):
        siblings.setdefault(folder_of(home), []).append(name_of(home))
    try:
        for names in siblings.values():
            one_for_each_split(names, name)
    except InputError as error:
        return error
    outside = [folder for folder in labels if not _split_folder_above(folder, homes)]
    if outside and any(homes.get(home) == "train" for home in used):
        top = next((f for f in outside[0].split("/") if f not in "/".join(used).split("/")), "")
        return InputError(
            f"the layout of {name} is ambiguous: '{top or outside[0]}' is in none of the split "
            f"folders; name it for one, move it into one, or set data.ignore='{top or outside[0]}'"
        )
    return None
