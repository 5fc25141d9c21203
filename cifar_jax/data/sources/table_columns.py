"""Which columns of a table hold the labels and the splits, and what their cells say."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from cifar_jax.data.sources.readings import TRAIN_BY_DEFAULT, renaming
from cifar_jax.data.sources.source import UNLABELLED_NAMES, plain, some, split_named, words_of
from cifar_jax.data.sources.table_rows import Table
from cifar_jax.errors import InputError

# Headings in the form that `plain` gives. Of these, the first that a table has is its label.
LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "classid")
# A heading with one of these words is the label, unless there are several that disagree.
LABEL_WORDS = {"label", "labels", "class", "dx", "diagnosis", "choice", "species", "breed", "tags"}
# A heading with one of these words is about the picture or where it came from, not its class.
OTHER_WORDS = {
    *("id", "patient", "subject", "lesion", "case", "study", "video", "clip", "scene", "group"),
    *("session", "width", "height", "size", "x", "y", "xmin", "xmax", "ymin", "ymax", "date"),
    *("age", "score", "weight", "lat", "lon", "latitude", "longitude", "frame", "index"),
    *("time", "at", "annotator", "author", "photographer", "license", "licence", "url", "notes"),
}
SPLIT_HEADINGS = ("split", "partition", "fold", "kfold")  # whose cells must name splits
LOOSE_SPLIT_HEADINGS = ("subset", "set", "dataset", "usage", "phase")  # which may mean other things
OTHER_SPLIT_NAMES = {
    "publictest": "validation",
    "eval": "validation",
    "privatetest": "test",
    "holdout": "test",
    "heldout": "test",
}
YES, NO = {"1", "1.0", "true", "yes", "y"}, {"0", "0.0", "false", "no", "n", ""}
MOST_SPLITS = 4  # different values in a column that is taken for splits by its cells alone
BOX_COLUMNS = 4

# What people, databases and failed spreadsheet formulas write where there is no label.
NO_LABEL = re.compile(r"|N/A|n/a|\\N|#N/A|#[A-Z/0]+[!?]")
MAYBE_NO_LABEL = {"-", "?", "NA", "NaN", "nan", "NULL", "null"}
RARE = 0.05  # of the rows


@dataclass(frozen=True)
class Column:
    """What one column, or a few together, say about each row."""

    places: list[int]
    values: list[str]
    is_sure: bool = True  # False if it was taken only because nothing else could be meant


def split_column(table: Table, free: list[int]) -> Column | None:
    """Each row's split, from those of the `free` columns that name splits or flag them.

    Raises:
        InputError: if a column that must hold splits holds something else, or two disagree.
    """
    flags = {place: split for place in free if (split := _flagged_split(table, place))}
    named = [place for place in free if place not in flags and _names_splits(table, place)]
    found = {place: _named_splits(table, place) for place in named}
    if flags and not found:
        return Column(list(flags), _splits_from_flags(table, flags))
    if len({tuple(splits) for splits in found.values()}) > 1:
        headings = [table.headings[place] for place in found]
        raise InputError(
            f"the columns {some(headings)} of {table.name} give different splits; leave out all "
            f"but one, as with data.ignore='{','.join(headings[1:])}'"
        )
    return Column([*named, *flags], found[named[0]]) if named else None


def _flagged_split(table: Table, place: int) -> str | None:
    """The split that a yes-or-no column such as `is_valid` is about."""
    words = [word for word in words_of(table.headings[place]) if word not in ("is", "in", "image")]
    split = _split_in(" ".join(words), only=True)
    values = {cell.lower() for cell in set(table.cells[place])} if split else set()
    return split if values <= YES | NO and values & YES and values & NO else None


def _splits_from_flags(table: Table, flags: dict[int, str]) -> list[str]:
    splits = ["test" if "train" in flags.values() else TRAIN_BY_DEFAULT] * len(table.lines)
    for place, split in sorted(flags.items(), key=lambda flag: flag[1] != "train"):
        for row, cell in enumerate(table.cells[place]):
            if cell.lower() in YES:
                splits[row] = split
    return splits


def _split_in(cell: str, only: bool = False) -> str | None:
    return OTHER_SPLIT_NAMES.get(plain(cell)) or split_named(cell, only)


def _names_splits(table: Table, place: int) -> bool:
    heading, values = plain(table.headings[place]), set(table.cells[place]) - {""}
    if heading in SPLIT_HEADINGS or "split" in words_of(table.headings[place]):
        return bool(values)
    if heading in LOOSE_SPLIT_HEADINGS:
        return any(map(_split_in, values))
    if not 1 < len(values) <= MOST_SPLITS:
        return False
    named = {_split_in(value, only=True) for value in values}
    return len(named) > 1 and ("train" in named or None not in named)


def _named_splits(table: Table, place: int) -> list[str]:
    heading, cells = table.headings[place], table.cells[place]
    splits = {value: split for value in set(cells) if (split := _split_in(value))}
    for row, cell in enumerate(cells):
        if cell not in splits:
            raise InputError(
                f"{table.where(row)}: the split is '{cell[:40]}'; write train, val or test in the "
                f"column '{heading}', or have the splits cut with data.ignore='{heading}'"
            )
    return [splits[cell] for cell in cells]


def named_label_column(table: Table, free: list[int], given: str | None) -> Column | None:
    """The labels, if `given` or a usual heading names their column or the columns are one-hot."""
    if (place := table.place([given] if given else LABEL_HEADINGS)) in free:
        return Column([place], table.cells[place])
    if given:
        return None
    worded = [place for place in free if LABEL_WORDS & set(words_of(table.headings[place]))]
    worded = [p for p in worded if plain(table.headings[p]) in LABEL_WORDS] or worded
    if not worded:
        return _one_hot(table, free)
    first = table.cells[worded[0]]
    if all(renaming(zip(first, table.cells[place], strict=True)) for place in worded):
        return Column(worded[:1], first)
    return None


def possible_label_places(table: Table, free: list[int]) -> list[int]:
    """The columns that could hold classes, since their values repeat."""
    if table.headings[0] == "column 1":  # a plain list: a label, a box, or both
        numeric = [p for p in free if all(cell[-1:].isdigit() for cell in table.cells[p][:50])]
        if len(numeric) >= BOX_COLUMNS:
            free = [place for place in free if place not in numeric[-BOX_COLUMNS:]]
        if len(free) == 1 and free[0] > table.file_place:
            return free
    return [
        place
        for place in free
        if 1 < len(set(table.cells[place])) <= max(2, len(table.lines) / 2)
        and table.headings[place]
        and not _is_other(table.headings[place])
    ]


def _is_other(heading: str) -> bool:
    words = set(words_of(heading))
    return bool(words & OTHER_WORDS) and not words & (LABEL_WORDS | {"category"})


def column_like_folders(table: Table, free: list[int], folders: Sequence[str]) -> Column | None:
    """The column that repeats the class folders. `folders` has each row's, or ""."""
    for place in free:
        pairs = {pair for pair in zip(table.cells[place], folders, strict=True) if pair[1]}
        if pairs and (all(a == b for a, b in pairs) or (len(pairs) > 1 and renaming(pairs))):
            return Column([place], table.cells[place], is_sure=False)
    return None


def _one_hot(table: Table, free: list[int]) -> Column | None:
    values = {place: set(map(str.lower, set(table.cells[place]))) for place in free}
    places = [place for place in free if values[place] <= YES | NO and values[place] != {""}]
    if len(places) < 2 or table.headings[0] == "column 1":
        return None
    labels = [""] * len(table.lines)
    for place in places:
        for row, cell in enumerate(table.cells[place]):
            if cell.lower() in YES and labels[row]:
                raise InputError(
                    f"{table.where(row)} marks both '{labels[row]}' and '{table.headings[place]}', "
                    "but a picture has one label; keep one, or name one column with "
                    "data.label_column"
                )
            if cell.lower() in YES:
                labels[row] = table.headings[place]
    return Column(places, labels, is_sure=2 * sum(map(bool, labels)) > len(labels))


def checked_labels(table: Table, labels: list[str]) -> list[str]:
    """The labels, with "" where a cell says that there is none.

    Raises:
        InputError: for several labels in a cell, two spellings of a label, or a doubtful `NA`.
    """
    counts = Counter(labels)
    missing = {label for label in counts if NO_LABEL.fullmatch(label)}
    others = counts.keys() - missing - MAYBE_NO_LABEL
    for label in sorted(counts.keys() & MAYBE_NO_LABEL):
        if others and all(_same_form(label, other) for other in others):
            continue
        is_rare = counts[label] <= max(1, RARE * len(labels))
        if not is_rare and not all(other.isdecimal() for other in others):
            raise InputError(
                f"{table.where(labels.index(label))}: '{label}' could be a class or a missing "
                f"label, in {counts[label]:,} rows; rename the class, or leave those cells empty"
            )
        missing.add(label)
    _check_each(table, labels, {label: n for label, n in counts.items() if label not in missing})
    return ["" if label in missing else label for label in labels]


def is_unlabelled(label: str) -> bool:
    """Whether this text is a way of saying that a picture has no label."""
    return plain(label) in UNLABELLED_NAMES


def _same_form(label: str, other: str) -> bool:
    """`NA` is a class beside `EU`, and `-` beside `+`."""
    if label.isalpha():
        return label.isupper() and other.isupper() and len(other) == len(label)
    return len(other) == 1 and not other.isalnum()


def _check_each(table: Table, labels: list[str], counts: Mapping[str, int]) -> None:
    pieces = {label: frozenset(re.findall(r"[^\s,;|]+", label)) for label in counts}
    orders = Counter(pieces.values())
    uses = Counter(piece for found in pieces.values() for piece in found)
    are_tags = table.column(["tags"]) == labels
    seen: dict[object, str] = {}
    for label, found in pieces.items():
        other = seen.setdefault(_meaning(label), label)
        is_list = label[0] in "[{" and "," in label
        is_joined = bool(re.search(r"[;|]|,\S", label)) and any(uses[p] > 1 for p in found)
        is_joined |= "," in label and any(piece in counts for piece in found)
        is_mixed = orders[found] > 1 or all(piece in counts for piece in found)
        if "\n" in label:
            fault = "has a line break in a cell; close its quote"
        elif other != label:
            fault = (
                f"has the label '{label}' and {table.where(labels.index(other))} has '{other}'; "
                "spell them alike, or more differently"
            )
        elif is_list or (len(found) > 1 and (are_tags or is_joined or is_mixed)):
            fault = (
                f"has the labels '{label[:80]}', but a picture has one label; keep one, or join "
                "the words with _ if they name one class"
            )
        else:
            continue
        raise InputError(f"{table.where(labels.index(label))} {fault}")


def _meaning(label: str) -> str | Decimal:
    """`Cat` and `cat`, or `1` and `1.0`, are a slip and not two classes. `A` and `a` may be two."""
    text = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?(E[+-][0-9]{1,3})?", text):
        return Decimal(text)
    return " ".join(text.casefold().split()).rstrip(".,;") if len(text) > 1 else text
