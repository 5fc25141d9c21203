"""A backbone's features as evidence for groups: they see one subject in two different views.

They also see that all daisies are alike, and that must not make a class into a group. So two
pictures are linked only if they are far closer to each other than to the ordinary pictures of
their own class.
"""

import dataclasses

import numpy as np

from cifar_jax.data.splits.evidence import Clue, connected
from cifar_jax.data.splits.groups import Grouping, find_groups

# A distance is 1 - the cosine between two pictures' features.
FARTHEST_LINK = 0.2
SHARE_OF_ORDINARY = 0.3
ORDINARY_RANK = 32  # This neighbour is an ordinary one; in a small class, the middle one is.
# Nearly any set has a few such pairs, which hardly change a figure. Following them would give each
# backbone splits of its own, so that runs could not be compared. So they must remove this share
# of the groups.
NOTABLE_SHARE = 0.1
BLOCK_VALUES = 1 << 22  # distances in memory at a time


def with_look_alikes(grouping: Grouping, labels: np.ndarray, features: np.ndarray) -> Grouping:
    """The grouping with the features' clue added, if that makes a notable difference."""
    evidence = grouping.evidence
    clue = Clue.of("features", evidence.hashes[look_alikes(features, labels)])
    wider = find_groups(dataclasses.replace(evidence, clues=(*evidence.clues, clue)), labels)
    before, after = (len(np.unique(each.groups)) for each in (grouping, wider))
    if before - after < NOTABLE_SHARE * before:
        return grouping
    return dataclasses.replace(wider, too_few=grouping.too_few)


def look_alikes(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each picture, the place of the first that a chain of links reaches."""
    pairs = [np.zeros((2, 0), int)]
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) >= 4:  # With fewer, nothing shows what is ordinary.
            pairs.append(members[_links(features[members])])
    return connected(len(labels), *np.hstack(pairs))


def _links(features: np.ndarray) -> np.ndarray:
    """The linked pairs among one class's pictures, shaped (2, pairs)."""
    count = len(features)
    unit = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    rank, size = min(count // 2, ORDINARY_RANK), max(BLOCK_VALUES // count, 1)
    limits, candidates, lengths = np.empty(count, np.float32), [], []
    for start in range(0, count, size):
        distances, rows = 1 - unit[start : start + size] @ unit.T, slice(start, start + size)
        ordinary = np.partition(distances, rank, axis=1)[:, rank]  # Rank 0 is the picture itself.
        limits[rows] = np.clip(SHARE_OF_ORDINARY * ordinary, None, FARTHEST_LINK)
        # Rounding can put a distance below 0, where it would pass any limit.
        first, second = np.nonzero(np.maximum(distances, 0) < limits[rows, None])
        candidates.append([start + first, second])
        lengths.append(distances[first, second])
    pairs = np.hstack(candidates)
    return pairs[:, np.concatenate(lengths) < limits[pairs[1]]]  # It must hold from both sides.
