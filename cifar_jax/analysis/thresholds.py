"""What a model gains by answering only when it is confident, and which threshold to choose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cifar_jax.analysis.intervals import count_groups, share_interval

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class ThresholdResult:
    """The images whose confidence reaches a threshold. With none, there is no accuracy."""

    threshold: float
    answered: int
    group_count: int | None = None  # if some of those images share a group
    accuracy: float | None = None
    accuracy_ci95: list[float] | None = None


def threshold_results(
    confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray | None = None
) -> list[ThresholdResult]:
    """One result for each of THRESHOLDS. The first, at 0, is that of answering for every image."""

    def result(threshold: float) -> ThresholdResult:
        answered = np.flatnonzero(confidence >= threshold)
        count, right = len(answered), int(correct[answered].sum())
        if not count:
            return ThresholdResult(threshold, 0)
        their_groups = None if groups is None else groups[answered]
        bounds = share_interval(right, count, their_groups)
        return ThresholdResult(threshold, count, count_groups(their_groups), right / count, bounds)

    return [result(threshold) for threshold in THRESHOLDS]


def suggested_threshold(results: Sequence[ThresholdResult]) -> float | None:
    """The lowest threshold that halves the share of wrong answers, or None if none does.

    Its interval must also lie above the accuracy without a threshold, or the gain could be luck.
    """
    overall = results[0].accuracy or 0.0
    for result in results[1:]:
        if result.accuracy is None or result.accuracy_ci95 is None:
            break
        if 1 - result.accuracy <= (1 - overall) / 2 and result.accuracy_ci95[0] > overall:
            return result.threshold
    return None
