"""Whether a difference between two settings is more than luck.

There are two kinds of luck. Another seed gives another model, and other images give another score.
A difference counts only if neither explains it.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special  # scipy.stats takes as long to import as a small trial to train

from cifar_jax.analysis.intervals import count_groups

RISK = 0.05
MOST_GROUPS_ENUMERATED = 16  # 65,536 choices of signs


def mean_interval(scores: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean of these accuracies. One score has none."""
    if len(scores) < 2:
        return None
    reach = special.stdtrit(len(scores) - 1, 1 - RISK / 2) * math.sqrt(_variance_of_mean(scores))
    return np.clip(np.mean(scores) + np.array([-reach, reach]), 0, 1).tolist()


def p_over_seeds(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    """Welch's test of the two means."""
    if min(len(ours), len(theirs)) < 2:
        return None
    if not np.ptp(ours) and not np.ptp(theirs):
        # On few images all seeds can agree. That leaves the chance of such a split by luck.
        return 1.0 if ours[0] == theirs[0] else 2 / math.comb(len(ours) + len(theirs), len(ours))
    a, b = _variance_of_mean(ours), _variance_of_mean(theirs)
    freedom = (a + b) ** 2 / (a**2 / (len(ours) - 1) + b**2 / (len(theirs) - 1))
    t = abs(np.mean(ours) - np.mean(theirs)) / math.sqrt(a + b)
    return float(2 * special.stdtr(freedom, -t))


def p_over_images(ours: np.ndarray, theirs: np.ndarray, groups: np.ndarray | None = None) -> float:
    """A paired test, given the share of each side's models that gets each image right.

    If the sides are alike, each image's difference is as likely to have the other sign. With one
    model a side that is McNemar's exact test; with more, its normal approximation.

    The images of a group are not independent, so with `groups` it is each group's total difference
    that could have the other sign. For a few groups, every choice of signs is tried.
    """
    is_grouped = False
    differences = (ours - theirs)[~np.isclose(ours, theirs)]
    if groups is not None and count_groups(groups):
        totals = np.bincount(np.unique(groups, return_inverse=True)[1], ours - theirs)
        is_grouped, differences = True, totals[~np.isclose(totals, 0)]
    if not len(differences):
        return 1.0
    if is_grouped and len(differences) <= MOST_GROUPS_ENUMERATED:
        sums = np.zeros(1)
        for difference in differences:
            sums = np.concatenate([sums + difference, sums - difference])
        return float(np.mean(np.abs(sums) >= abs(differences.sum()) - 1e-9))
    if np.allclose(np.abs(differences), abs(differences[0])):
        rarer = min((differences > 0).sum(), (differences < 0).sum())
        return min(float(2 * special.bdtr(rarer, len(differences), 0.5)), 1.0)
    return float(2 * special.ndtr(-abs(differences.sum()) / np.linalg.norm(differences)))


def adjusted(p_values: Sequence[float | None]) -> list[float | None]:
    """Among many comparisons some are small by chance: Benjamini and Hochberg's correction."""
    known = sorted(p for p in p_values if p is not None)
    scaled = [p * len(known) / rank for rank, p in enumerate(known, 1)]
    return [None if p is None else min(scaled[known.index(p) :]) for p in p_values]


def verdict(difference: float, p_seeds: float | None, p_images: float) -> str | None:
    if p_seeds is None:
        return None
    if max(p_seeds, p_images) >= RISK:
        return "unclear"
    return "better" if difference > 0 else "worse"


def _variance_of_mean(scores: Sequence[float]) -> float:
    return float(np.var(scores, ddof=1)) / len(scores)
