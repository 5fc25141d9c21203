"""What the pictures' own names say: a class by `data.label_pattern`, or a split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from cifar_jax.data.sources.listing import name_of, stem_of
from cifar_jax.data.sources.readings import Reading, renaming
from cifar_jax.data.sources.source import some, split_named
from cifar_jax.errors import InputError

# For `cat.12.jpg` or `great_dane_12.jpg`; for `cat_a1f3.jpg`; and for `12_cat.jpg`.
USUAL_PATTERNS = (r"^(.+?)[ ._(-]*\d+\)?\.\w+$", r"^([^ ._-]+)[ ._-]", r"[ ._-]([^ ._-]+)\.\w+$")
SAMPLE = 5000  # names that a suggestion is tried on


def read_labels(pictures: list[str], pattern: str) -> Reading:
    """The class of each picture in whose name `pattern` is found.

    A pattern with a slash in it is looked for in the picture's whole path.

    Raises:
        InputError: if the pattern is malformed, has no group, or fits no name.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"data.label_pattern is not a regular expression: {error}") from error
    if not compiled.groups:
        raise InputError("data.label_pattern needs brackets round the class, as in '^([a-z]+)'")
    labels = _found(pictures, compiled)
    if not labels:
        raise InputError(
            f"data.label_pattern is found in no picture's name, such as '{pictures[0]}'; "
            f"{suggestion(pictures) or 'correct it'}"
        )
    return Reading("the file names (data.label_pattern)", labels)


def suggestion(pictures: list[str]) -> str:
    """Advice on a `data.label_pattern` that finds classes in these names, or "" if none does."""
    sample = pictures[:: max(1, len(pictures) // SAMPLE)]
    for pattern in USUAL_PATTERNS:
        counts = Counter(_found(sample, re.compile(pattern)).values())
        classes = sorted(name for name in counts if not name.isdecimal() and not split_named(name))
        if 1 < len(classes) <= counts.total() / 2 and 2 * counts.total() > len(sample):
            return f"set data.label_pattern='{pattern}' for the classes {some(classes, 3)}"
    return ""


def read_splits(labels: Mapping[str, str]) -> Reading:
    """The splits, if each labelled picture is named for one, as `train_12.jpg` is."""
    reading = Reading("the file names")
    for picture in labels:
        if (split := split_named(stem_of(picture))) is None:
            return Reading(reading.name)
        reading.splits[picture] = split
    are_classes = renaming((labels[picture], split) for picture, split in reading.splits.items())
    return (
        Reading(reading.name) if are_classes or len(set(reading.splits.values())) < 2 else reading
    )


def _found(pictures: list[str], pattern: re.Pattern[str]) -> dict[str, str]:
    in_path = "/" in pattern.pattern.replace("[^/", "")
    labels = {}
    for picture in pictures:
        text = picture if in_path else name_of(picture)
        if (found := pattern.search(unicodedata.normalize("NFC", text))) and found[1]:
            labels[picture] = found[1]
    return labels
