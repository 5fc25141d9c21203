"""Intervals for a share of images, such as an accuracy, where the images may come in groups.

Sixty frames of ten scenes are about ten observations, because a model that is wrong on one frame
is likely to be wrong on the whole scene. So an interval is taken at Kish's effective sample size,

    (sum of the groups' sizes)^2 / (sum of their squared sizes),

which is exact if each group is right or wrong as a whole, and cautious otherwise. How alike a
group's images are is not estimated from the answers: a few groups that all went well look like
independent images, and say nothing of the next group, which may fail as a whole.
"""

import math
from statistics import NormalDist

import numpy as np

RISK = 0.05  # of a false alarm, which makes every interval a 95% interval


def wilson_interval(right: float, count: float, risk: float = RISK) -> tuple[float, float]:
    """Wilson's interval for a share. Unlike p +- 1.96 sigma, it holds near 100% and on few images.

    SciPy's takes only whole counts, and an effective sample size is a fraction.
    """
    z = NormalDist().inv_cdf(1 - risk / 2)
    centre = right + z**2 / 2
    reach = z * math.sqrt(right * (count - right) / count + z**2 / 4)
    low, high = (centre - reach) / (count + z**2), (centre + reach) / (count + z**2)
    return (low if right else 0.0), (high if right < count else 1.0)


def share_interval(right: float, count: int, groups: np.ndarray | None = None) -> list[float]:
    """The 95% interval for `right` of `count` images. `groups` has a number for each image."""
    size = effective_count(groups) or count
    return list(wilson_interval(right if size == count else right / count * size, size))


def effective_count(groups: np.ndarray | None) -> float | None:
    """How many independent images these are worth, or None if every image stands alone."""
    if groups is None or not count_groups(groups):
        return None
    sizes = np.unique(groups, return_counts=True)[1]
    return len(groups) ** 2 / int(np.square(sizes).sum())


def count_groups(groups: np.ndarray | None) -> int | None:
    """How many groups the images are in, or None if every image stands alone."""
    if groups is None or (count := len(np.unique(groups))) == len(groups):
        return None
    return count
