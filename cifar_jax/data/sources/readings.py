"""The one rule for labels and splits: readings that agree are one, and others are an error.

Each thing in a source that could label or split its pictures (the folders, a table, a list, a
pattern in the names) gives a `Reading`. They are joined here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cifar_jax.data.sources.source import some
from cifar_jax.errors import InputError

# Training, unless another reading holds the picture out: a `train/` folder, or `trainval.txt`.
TRAIN_BY_DEFAULT = "train by default"
HELD_OUT_LAST = (TRAIN_BY_DEFAULT, "train", "validation", "test")
FOLDERS = "folders"  # the value of `data.label_column` that chooses the class folders


@dataclass(eq=False)
class Reading:
    """What one thing in a source says about its pictures, which are paths from the root."""

    name: str  # for messages
    labels: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    file: str = ""  # the table or list that says so, if it is one
    label_heading: str = ""
    is_sure: bool = True  # whether the labels are plainly meant as the classes
    named_split: str | None = None  # the split of the whole file, by its name
    rows: dict[str, int] = field(default_factory=dict)  # each picture's place in `columns`
    columns: dict[str, list[str]] = field(default_factory=dict)  # those not read, by heading
    undecided: list[str] = field(default_factory=list)  # headings that could be the labels
    skipped: list[dict[str, str]] = field(default_factory=list)

    @cached_property
    def classes(self) -> set[str]:
        return set(self.labels.values())


def renaming(pairs: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """From the first label of each pair to the second, if the two sort the pictures alike."""
    different = set(pairs)
    forward = dict(different)
    return forward if len(different) == len(forward) == len(set(forward.values())) else None


def agreement(first: Reading, second: Reading) -> dict[str, str] | None:
    """The first's names for the second's classes, or None if they disagree about a picture."""
    shared = first.labels.keys() & second.labels.keys()
    names = renaming((second.labels[picture], first.labels[picture]) for picture in shared)
    # `3` may be another name for `cat`, but `dog` may not if the first has dogs too.
    if names is None or any(old != new and old in first.classes for old, new in names.items()):
        return None
    return names


def joined_labels(readings: Sequence[Reading]) -> dict[str, str]:
    """Each picture's label, with the classes named as in the first reading that has them.

    Raises:
        InputError: if two readings disagree.
    """
    joined = Reading("")
    for count, reading in enumerate(readings):
        if (names := agreement(joined, reading)) is None:
            rivals = (other for other in readings[:count] if agreement(other, reading) is None)
            raise disagreement(next(rivals, readings[0]), reading)
        for picture, label in reading.labels.items():
            joined.labels.setdefault(picture, names.get(label, label))
        joined.classes.update(names.get(label, label) for label in reading.classes)
    return joined.labels


def disagreement(first: Reading, second: Reading) -> InputError:
    """The error for two readings of the labels, with the way to choose each."""
    differing = (p for p, label in first.labels.items() if second.labels.get(p, label) != label)
    picture = next(differing, "")
    choices = [
        f"data.label_column={FOLDERS} to use the folders"
        if not chosen.file
        else f"data.ignore='{other.file}' to use {chosen.file}"
        if other.file
        else f"data.label_column='{chosen.label_heading}' to use {chosen.file}"
        for chosen, other in ((first, second), (second, first))
    ]
    return InputError(
        f"the labels are ambiguous: {picture} is '{first.labels.get(picture)}' by {first.name}, "
        f"but '{second.labels.get(picture)}' by {second.name}; set {', or '.join(choices)}"
    )


def joined_splits(readings: Sequence[Reading], set_aside: list[str]) -> dict[str, str]:
    """Each picture's split, where a reading gives one.

    A picture in both `train.txt` and `test.txt` is a slip within one division of the data. It is
    held out, and `set_aside` says so. Any other disagreement means two divisions.

    Raises:
        InputError: if the readings divide the pictures in two ways.
    """
    lists: dict[str, list[Reading]] = {}
    for reading in readings:
        if reading.named_split in HELD_OUT_LAST[1:]:
            lists.setdefault(reading.named_split or "", []).append(reading)
    is_one_division = all(
        other.splits.keys() == first.splits.keys()
        for first, *rest in lists.values()
        for other in rest
    )
    splits: dict[str, str] = {}
    twice = set()
    for reading in readings:
        for picture, split in reading.splits.items():
            if (earlier := splits.setdefault(picture, split)) == split:
                continue
            if TRAIN_BY_DEFAULT not in (earlier, split):
                other = next(r for r in readings if r.splits.get(picture) == earlier)
                if not (is_one_division and other.named_split and reading.named_split):
                    raise _two_divisions(picture, other, reading, lists)
                twice.add(picture)
            splits[picture] = max(earlier, split, key=HELD_OUT_LAST.index)
    if twice:
        set_aside.append(
            f"{len(twice):,} images are listed for two splits, and are used only in the later of "
            f"train, validation and test: {some(sorted(twice), 3)}"
        )
    return {p: "train" if split == TRAIN_BY_DEFAULT else split for p, split in splits.items()}


def _two_divisions(
    picture: str, first: Reading, second: Reading, lists: dict[str, list[Reading]]
) -> InputError:
    spare = [reading.file for same_split in lists.values() for reading in same_split[1:]]
    files = [reading.file for reading in (first, second) if reading.file]
    advice = f"leave out the files that you do not want, as with data.ignore='{files[-1]}'"
    if spare:
        advice = f"keep one list for each split, as with data.ignore='{','.join(spare)}'"
    elif len(files) == 1:
        advice = f"give {files[0]} as the source to follow it, or set data.ignore='{files[0]}'"
    return InputError(
        f"the splits are ambiguous: {picture} is in {first.splits[picture]} by {first.name}, but "
        f"in {second.splits[picture]} by {second.name}; {advice}"
    )
