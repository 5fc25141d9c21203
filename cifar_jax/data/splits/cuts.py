"""Seeded, stratified cuts that keep groups whole; subsets; folds."""

from collections import Counter
from enum import IntEnum

import numpy as np

from cifar_jax.errors import InputError


class Purpose(IntEnum):
    """Each kind of cut shuffles the pictures in an order of its own."""

    TEST = 0
    VALIDATION = 1
    SUBSET = 2


def shuffle_keys(hashes: np.ndarray, seed: int, purpose: int) -> np.ndarray:
    """A random number for each picture, made from its content. Sorting by them shuffles.

    So adding or renaming a few files leaves nearly every other picture in the split it was in.
    """
    return scrambled(hashes ^ np.random.SeedSequence([seed, purpose]).generate_state(1, np.uint64))


def scrambled(values: np.ndarray) -> np.ndarray:
    """uint64 values with their bits mixed, as in SplitMix64, so that near ones end far apart."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values


def held_out(
    labels: np.ndarray,
    groups: np.ndarray,
    keys: np.ndarray,
    fraction: float,
    spare: int = 1,
    prefer_singles: bool = True,
) -> np.ndarray:
    """A mask of about `fraction` of each class, which cuts through no group.

    Each class gives at least one picture if it can do so and still keep `spare`. A class
    whose groups are all too large gives its smallest; with `prefer_singles`, only if it has no
    single pictures to give instead.
    """
    counts = np.bincount(labels)
    most = np.maximum(counts - spare, 0)
    wanted = np.minimum(np.maximum(_shares(counts, round(fraction * len(labels))), 1), most)
    alone = np.bincount(groups)[groups] == 1

    # Groups give their share as nearly as they can, and single pictures make up the rest.
    mask = np.zeros(len(labels), bool)
    grouped = np.flatnonzero(~alone)
    share = wanted * np.bincount(labels[grouped], minlength=len(counts)) / np.maximum(counts, 1)
    has_singles = np.bincount(labels[alone], minlength=len(counts)) > 0
    must_give_one = ~has_singles & (wanted > 0) if prefer_singles else share >= 1
    mask[grouped] = _whole_groups(
        labels[grouped], groups[grouped], keys[grouped], share, most, must_give_one
    )
    missing = wanted - np.bincount(labels[mask], minlength=len(counts))
    mask[alone] = ranks(labels[alone], keys[alone]) < missing[labels[alone]]
    return mask


def subset(labels: np.ndarray, keys: np.ndarray, size: int) -> np.ndarray:
    """A mask of exactly `size` pictures, in the classes' proportions and with every class."""
    counts = np.bincount(labels)
    wanted = _shares(counts, size)
    for absent in np.flatnonzero((wanted == 0) & (counts > 0)):
        wanted[wanted.argmax()] -= 1
        wanted[absent] = 1
    return ranks(labels, keys) < wanted[labels]


def folds(labels: np.ndarray, groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """Each picture's fold. Raises `InputError` unless each fold gets two groups."""
    if (different := len(np.unique(groups))) < 2 * count:
        raise InputError(
            f"{different} different images or groups are too few for {count} folds; "
            "each fold needs at least two"
        )
    return dealt(labels, groups, keys, count)


def dealt(labels: np.ndarray, groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """Each picture's pile, when whole groups are dealt out like cards, one class after another."""
    _, firsts, group = np.unique(groups, return_index=True, return_inverse=True)
    return (np.argsort(np.lexsort((keys[firsts], labels[firsts]))) % count)[group]


def _shares(counts: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers that sum to `total`, in proportion to `counts`, by largest remainder."""
    shares, remainders = np.divmod(counts.astype(np.int64) * total, counts.sum())
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares


def ranks(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each picture's place in its class, in the order of the keys."""
    order = np.lexsort((keys, labels))
    places = np.empty(len(labels), np.int64)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places


def _whole_groups(
    labels: np.ndarray,
    groups: np.ndarray,
    keys: np.ndarray,
    wanted: np.ndarray,
    most: np.ndarray,
    must_give_one: np.ndarray,
) -> np.ndarray:
    """Take groups in random order, each if it brings the classes nearer to `wanted`."""
    contents: dict[int, Counter[int]] = {}
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        contents.setdefault(group, Counter())[label] += 1
    # A group takes its first picture's key. With its lowest, large groups would always come first.
    names, firsts = np.unique(groups, return_index=True)
    order = names[np.argsort(keys[firsts], kind="stable")].tolist()
    goal, limit, have, taken = wanted.tolist(), most.tolist(), Counter[int](), set()

    def take(group: int) -> None:
        if all(have[label] + n <= limit[label] for label, n in contents[group].items()):
            have.update(contents[group])
            taken.add(group)

    for group in order:
        # The change in the squared distance to the goal.
        if sum(n * (n + 2 * (have[c] - goal[c])) for c, n in contents[group].items()) <= 0:
            take(group)
    # Where every group is too large, overshooting is better than leaving a class unmeasured.
    for group in sorted(order, key=lambda group: contents[group].total()):
        if any(must_give_one[label] and not have[label] for label in contents[group]):
            take(group)
    return np.isin(groups, list(taken))
