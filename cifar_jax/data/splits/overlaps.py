"""Count what pictures repeat: within a split, between splits, and under different labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.data.splits.evidence import connected, first_with_same
from cifar_jax.data.splits.seen import NOBODY, find_relatives

EXAMPLES = 20


def overlaps(splits: Mapping[str, Split], given: set[str]) -> dict[str, Any]:
    """The `leaks`, `duplicates` and `conflicts` of data.json.

    `given` names the held-out splits that the source brings. Only those can leak, since a split
    that we cut keeps its groups whole. Each count is of the images that repeat an earlier one; an
    example pairs the two ids, and `splits` says where each of them is.
    """
    ids = np.concatenate([split.ids for split in splits.values()])
    labels = np.concatenate([split.labels for split in splits.values()])
    homes = np.repeat(np.arange(len(splits)), [len(split) for split in splits.values()])
    names, places = np.array(list(splits)), np.arange(len(ids))
    starts = dict(zip(splits, np.searchsorted(homes, range(len(splits))).tolist(), strict=True))
    evidence = {name: split.evidence for name, split in splits.items() if split.evidence}

    copy_keys = np.concatenate([each.clues[0].keys for each in evidence.values()])
    copy_of, related_to, words = places.copy(), places.copy(), set()
    for position, name in enumerate(splits):
        for earlier in list(splits)[:position]:
            if given & {name, earlier}:
                relatives = find_relatives(evidence[name], evidence[earlier])
                evidence[name] = relatives.evidence
                words.update(relatives.words)
                for links, found in (
                    (copy_of, relatives.copy),
                    (related_to, relatives.by_any_clue),
                ):
                    new = np.flatnonzero(found != NOBODY)
                    # Training comes first, and so is the one named where both would do.
                    new = new[links[starts[name] + new] == starts[name] + new]
                    links[starts[name] + new] = starts[earlier] + found[new]
    first = connected(len(ids), np.r_[places, places], np.r_[first_with_same(copy_keys), copy_of])
    first_at_home = first_with_same(first * len(splits) + homes)

    def finding(repeats: np.ndarray, originals: np.ndarray) -> dict[str, Any]:
        shown = np.flatnonzero(repeats)[:EXAMPLES]
        pairs = np.stack([originals[shown], shown], axis=1)
        return {
            "count": int(repeats.sum()),
            "examples": ids[pairs].tolist(),
            "splits": names[homes[pairs]].tolist(),
        }

    return {
        "leaks": finding(related_to != places, related_to) | {"by": sorted(words)},
        "duplicates": finding(first_at_home != places, first_at_home),
        "conflicts": finding(labels != labels[first], first),
    }
