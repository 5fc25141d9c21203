"""How unlike the training pictures a picture is. Confidence cannot say: it always sums to one.

A picture's *familiarity* is the cosine between its features and the nearest class's mean features,
seen from a point amid the classes, so that what all of them have in common counts for little.
Its *novelty* is the share of held-out pictures that are more familiar than it is. So ordinary
pictures spread evenly from 0 to 1, and one in twenty of them lies above 0.95.

The nearest training picture would serve too, but a picture can be redrawn from its own features,
and a model is for sharing. So only means of several different pictures are kept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cifar_jax.inference.logit_tables import row_blocks

FEWEST_GROUPS = 3  # in a class, for it to have a mean
# How far that point lies towards the mean of the classes. At 1, a lone class would sit on it.
CENTRING = 0.9
FEWEST_HELD_OUT = 5
MOST_HELD_OUT = 1000  # more would only add decimals


@dataclass(frozen=True, eq=False)
class Novelty:
    """What a model keeps in order to rate pictures by their novelty."""

    centres: np.ndarray  # float32 (classes, features): means of features that were scaled to 1
    held_out: np.ndarray  # float32: the familiarity of held-out pictures, ascending

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Each picture's novelty, from 0 to 1."""
        familiarity = _familiarity(features, self.centres)
        return 1 - np.searchsorted(self.held_out, familiarity, "right") / len(self.held_out)

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray | None = None,
        held_out: np.ndarray | None = None,
    ) -> Self | None:
        """Learn it from training pictures. With too few of them, there is none.

        Args:
            features: Those of the training pictures.
            labels: Their classes.
            groups: Pictures that share a value count as one.
            held_out: The features of other pictures. Without them, each training picture is held
                out in turn, with its group. That is only fair if the backbone has not learnt them.
        """
        groups = np.arange(len(labels)) if groups is None else groups
        # A cell is a group's pictures of one class. Each has the same weight in the class's mean.
        cells, cell_of, sizes = np.unique(
            np.c_[labels, groups], axis=0, return_inverse=True, return_counts=True
        )
        weights, sums = 1 / sizes[cell_of], np.zeros((labels.max() + 1, features.shape[1]))
        for rows in row_blocks(features):
            np.add.at(sums, labels[rows], _unit(features[rows]) * weights[rows, None])
        counts = np.bincount(cells[:, 0])
        if not (has_centre := counts >= FEWEST_GROUPS).any():
            return None
        centres = (sums[has_centre] / counts[has_centre, None]).astype(np.float32)

        def without(group: int) -> np.ndarray:
            """The familiarity of a group's pictures, to means that leave them out."""
            members, rest = np.flatnonzero(groups == group), centres.copy()
            for label in np.unique(labels[members][has_centre[labels[members]]]):
                own = _unit(features[members[labels[members] == label]]).mean(axis=0)
                rest[has_centre[:label].sum()] = (sums[label] - own) / (counts[label] - 1)
            return _familiarity(features[members], rest)

        if held_out is not None:
            scores = _familiarity(held_out, centres)
        else:
            drawn = np.random.default_rng(0).permutation(np.unique(groups))[:MOST_HELD_OUT]
            scores = np.concatenate([without(group) for group in drawn])
        if len(scores) < FEWEST_HELD_OUT:
            return None
        places = np.linspace(0, len(scores) - 1, min(len(scores), MOST_HELD_OUT)).round()
        return cls(centres, np.sort(scores)[places.astype(int)].astype(np.float32))


def _familiarity(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    origin = CENTRING * centres.mean(axis=0)
    directions = _unit(centres - origin).T
    blocks = (_unit(_unit(features[rows]) - origin) for rows in row_blocks(features))
    return np.concatenate([(block @ directions).max(axis=1) for block in blocks])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
