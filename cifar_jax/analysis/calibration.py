"""Calibration: whether confidence matches accuracy, and the temperature that makes it match."""

import math
from typing import NamedTuple

import numpy as np

from cifar_jax.console import progress
from cifar_jax.inference.logit_tables import per_image, row_blocks
from cifar_jax.objective import below_highest

BINS = 15
TEMPERATURE_RANGE = (0.01, 100.0)
BISECTIONS = 24  # narrows that range to a relative 1e-6


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The T for which softmax(logits / T) explains the labels best (Guo et al., 2017).

    With no mistake among the n images, the likelihood would send T to 0 and every confidence to
    100%. So, as in Platt scaling, each label is trusted only (n + 1) / (n + 2): ten right answers
    earn about 92%, and on thousands of images the doubt is too small to matter.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)

    def observed_scores(block: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = below_highest(block)
        right = scores[np.arange(len(labels)), labels]
        wrong = (scores.sum(axis=1) - right) / max(classes - 1, 1)
        return (1 - doubt) * right + doubt * wrong, scores.min(axis=1) < 0

    def expected_score(temperature: float) -> float:
        total = 0.0
        for rows in row_blocks(logits):
            scores = below_highest(logits[rows])
            weights = np.exp(scores / temperature)
            total += np.sum((weights * scores).sum(axis=1) / weights.sum(axis=1))
        return total / count

    observed, has_favourite = per_image(observed_scores, logits, labels)
    if not has_favourite.any():
        return 1.0  # nothing to learn from

    # The loss is convex in 1 / T, and least where the expected score equals the observed one.
    low, high = TEMPERATURE_RANGE
    for _ in progress(range(BISECTIONS), desc="calibrating"):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if expected_score(middle) > observed.mean() else (low, middle)
    return math.sqrt(low * high)


class Reliability(NamedTuple):
    """One entry for each confidence bin that holds an image."""

    images: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def ece(self) -> float:
        """Expected calibration error: how far confidence is from accuracy, over all images."""
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.images))


def reliability(confidence: np.ndarray, correct: np.ndarray, bins: int = BINS) -> Reliability:
    """Confidence and accuracy in bins of equal width. The last includes a confidence of 1."""
    place = np.minimum((confidence * bins).astype(int), bins - 1)
    _, place, count = np.unique(place, return_inverse=True, return_counts=True)
    return Reliability(
        count, np.bincount(place, confidence) / count, np.bincount(place, correct) / count
    )


def answered_above(
    confidence: np.ndarray, correct: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold, how many images reach it, and how many of those are right."""
    order = np.argsort(-confidence)
    answered = np.searchsorted(-confidence[order], -thresholds, side="right")
    return answered, np.concatenate([[0], np.cumsum(correct[order])])[answered]
