"""Whether a difference between two settings is more than luck.

There are two kinds of luck. Another seed gives another model, and other images give another score.
A difference counts only if neither explains it.

`scipy.stats` is slow to import, so each function imports it only when it has something to test.
"""

import math
from collections.abc import Sequence

import numpy as np

from cifar_jax.analysis.intervals import RISK, count_groups

MOST_GROUPS_ENUMERATED = 16  # 65,536 choices of signs


def mean_interval(scores: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean of these accuracies. One score has none."""
    if len(scores) < 2:
        return None
    from scipy.special import stdtrit  # the quantile of `stats.t`, without that import's wait

    reach = stdtrit(len(scores) - 1, 1 - RISK / 2) * np.std(scores, ddof=1) / len(scores) ** 0.5
    return np.clip(np.mean(scores) + np.array([-reach, reach]), 0, 1).tolist()


def p_over_seeds(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    """The p-value of Welch's test of the two means, or None if a side has only one score."""
    if min(len(ours), len(theirs)) < 2:
        return None
    if not np.ptp(ours) and not np.ptp(theirs):
        # On few images all seeds can agree. That leaves the chance of such a split by luck.
        return 1.0 if ours[0] == theirs[0] else 2 / math.comb(len(ours) + len(theirs), len(ours))
    from scipy import stats

    a, b = ((np.mean(side), np.std(side, ddof=1), len(side)) for side in (ours, theirs))
    return float(stats.ttest_ind_from_stats(*a, *b, equal_var=False).pvalue)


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
        sums = np.zeros(1)  # This is far quicker than `stats.permutation_test`.
        for difference in differences:
            sums = np.concatenate([sums + difference, sums - difference])
        return float(np.mean(np.abs(sums) >= abs(differences.sum()) - 1e-9))
    from scipy import stats

    if np.allclose(np.abs(differences), abs(differences[0])):
        return float(stats.binomtest(int((differences > 0).sum()), len(differences)).pvalue)
    return float(2 * stats.norm.sf(abs(differences.sum()) / np.linalg.norm(differences)))


def adjusted(p_values: Sequence[float | None]) -> list[float | None]:
    """The p-values after Benjamini and Hochberg's correction, since of many some are small by luck.

    A None stays None, and does not count as a comparison.
    """
    if not (known := [p for p in p_values if p is not None]):
        return list(p_values)
    from scipy import stats

    corrected = iter(stats.false_discovery_control(known).tolist())
    return [None if p is None else next(corrected) for p in p_values]


def verdict(difference: float, p_seeds: float | None, p_images: float) -> str | None:
    """`better` or `worse` if both tests agree, or else `unclear`. With one seed it is None."""
    if p_seeds is None:
        return None
    if max(p_seeds, p_images) >= RISK:
        return "unclear"
    return "better" if difference > 0 else "worse"
