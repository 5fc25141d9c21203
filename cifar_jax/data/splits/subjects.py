"""How to tell a key that stands for a subject, such as a patient or a video, from any other.

The clues from folders, names and columns all ask these questions.
"""

import re
from collections.abc import Iterable

import numpy as np

from cifar_jax.data.splits.evidence import NO_KEY, first_with_same, sizes_of

NEARLY_ALL = 0.9
MANY_GROUPS = 10

# Words for what several pictures are taken of. People keep their numbers from split to split.
PEOPLE = frozenset(
    {"patient", "subject", "person", "participant", "individual", "writer", "mrn", "pid"}
)
SUBJECTS = PEOPLE | {"lesion", "case", "study", "slide", "specimen", "video", "clip", "burst"}
# These may also describe a picture, as a `location` of "indoor" does.
LOOSE_SUBJECTS = frozenset(
    {"animal", "plant", "exam", "series", "scan", "group", "scene", "sequence", "seq", "session"}
    | {"track", "event", "site", "observation", "object", "product", "item", "location"}
    | {"original", "parent"}
)

# Folders and names such as `batch3` often only keep a download's parts apart.
CONTAINER = re.compile(r"(batch|part|shard|chunk|fold|images?|imgs?|data|set)[\W_]?\d+$")


def mention(texts: Iterable[str], words: Iterable[str]) -> bool:
    """Whether most of the texts hold one of the words and a number, as `patient_12` does."""
    pattern = re.compile(rf"(?:{'|'.join(words)})[\W_]*(?:id|no)?[\W_]*\d")
    found = [bool(pattern.search(text.casefold())) for text in set(texts) if text]
    return sum(found) > len(found) / 2


def are_containers(texts: Iterable[str]) -> bool:
    """Whether all the texts end as `batch3` does."""
    return all(CONTAINER.search(text.casefold()) for text in set(texts) if text)


def count_from_start(texts: Iterable[str]) -> bool:
    """Whether the texts are numbered 1, 2, 3 and so on, as they are where a split numbers its own.

    The numbers of people do not count: `patient3` in two splits is taken for one patient.
    """
    distinct = set(texts)
    numbers = {int(digits) for text in distinct for digits in re.findall(r"\d+", text)}
    low = sum(number <= len(numbers) for number in numbers)
    return bool(numbers) and low >= NEARLY_ALL * len(numbers) and not mention(distinct, PEOPLE)


def repeats_of(keys: np.ndarray) -> np.ndarray:
    """The places of the pictures whose key an earlier picture has too."""
    return np.flatnonzero((first_with_same(keys) != np.arange(len(keys))) & (keys != NO_KEY))


def foretell_the_class(keys: np.ndarray, classes: np.ndarray) -> bool:
    """Whether pictures with one key have one class far more often than chance would have it."""
    repeats = repeats_of(keys)
    agree = classes[repeats] == classes[first_with_same(keys)[repeats]]
    by_chance = np.square(np.bincount(classes) / len(classes)).sum()
    return bool(agree.sum() > len(repeats) * (1 - (1 - by_chance) / 4))


def sizes_in_class(keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each picture, how many have both its key and its class."""
    return sizes_of(keys ^ classes.astype(np.uint64))


def names_a_class(keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Where a key is only another name for a class, or is shared by nearly all the pictures."""
    sizes = sizes_of(keys)
    is_class = sizes_in_class(keys, classes) >= NEARLY_ALL * np.maximum(sizes_of(classes), sizes)
    return np.isin(keys, keys[is_class]) | (sizes >= NEARLY_ALL * len(keys))
