"""How unlike the training pictures a picture is. Confidence cannot say: it always sums to one.

A picture's *familiarity* is the cosine between its features and the nearest class's mean features.
Its *novelty* is the share of held-out pictures that are more familiar than it is. So ordinary
pictures spread evenly from 0 to 1, and one in twenty of them lies above 0.95.

The nearest training picture would serve too, but a picture can be redrawn from its own features,
and a model is for sharing. So only means of several different pictures are kept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cifar_jax.inference.logit_tables import per_image, row_blocks

FEWEST_GROUPS = 3  # in a class, for it to have a mean
FEWEST_HELD_OUT = 5
MOST_HELD_OUT = 1000  # more would only add decimals


@dataclass(frozen=True, eq=False)
class Novelty:
    """What a model keeps in order to rate pictures by their novelty."""

    centres: np.ndarray  # float32 (classes, features), of length 1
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
        has_centre = np.bincount(cells[:, 0]) >= FEWEST_GROUPS
        if not has_centre.any():
            return None
        centres = _unit(sums[has_centre]).astype(np.float32)
        if held_out is not None:
            scores = _familiarity(held_out, centres)
        else:
            scores, all_centres = np.zeros(0), _unit(sums) * has_centre[:, None]
            names, found = np.unique(groups), []
            for name in np.random.default_rng(0).permutation(names)[:MOST_HELD_OUT]:
                members = np.flatnonzero(groups == name)
                own = _unit(features[members])
                cosines = np.where(has_centre, own @ all_centres.T, -1)
                for label in np.unique(labels[members][has_centre[labels[members]]]):
                    rest = sums[label] - own[labels[members] == label].mean(axis=0)
                    cosines[:, label] = own @ _unit(rest)
                found.append(cosines.max(axis=1))
            scores = np.concatenate(found)
        if len(scores) < FEWEST_HELD_OUT:
            return None
        places = np.linspace(0, len(scores) - 1, min(len(scores), MOST_HELD_OUT)).round()
        return cls(centres, np.sort(scores)[places.astype(int)].astype(np.float32))


def _familiarity(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return per_image(lambda block: ((_unit(block) @ centres.T).max(axis=1),), features)[0]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
