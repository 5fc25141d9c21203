import itertools

import numpy as np
import pytest
from scipy import stats

from cifar_jax.analysis.intervals import share_interval
from cifar_jax.analysis.metrics import score
from cifar_jax.analysis.significance import p_over_images

# Each draws the accuracy of every group, about a mean of `accuracy`.
KINDS_OF_GROUP = {
    "right or wrong as a whole": lambda rng, accuracy, count: rng.random(count) < accuracy,
    "some harder": lambda rng, accuracy, count: rng.beta(2 * accuracy, 2 - 2 * accuracy, count),
    "all alike": lambda rng, accuracy, count: np.full(count, accuracy),
}


def wilson(right, count):
    return pytest.approx(list(stats.binomtest(right, count).proportion_ci(method="wilson")))


def coverage(kind, group_count, even, trials=1000):
    """How often the interval holds the true accuracy, which is drawn from 50% to 99%."""
    rng, held = np.random.default_rng(0), 0
    for accuracy in rng.uniform(0.5, 0.99, trials):
        sizes = np.full(group_count, 6) if even else rng.geometric(1 / 6, group_count)
        right = rng.binomial(sizes, KINDS_OF_GROUP[kind](rng, accuracy, group_count)).sum()
        low, high = share_interval(right, sizes.sum(), np.repeat(np.arange(group_count), sizes))
        held += low <= accuracy <= high
    return held / trials


@pytest.mark.parametrize("kind", KINDS_OF_GROUP)
@pytest.mark.parametrize("group_count", [2, 4, 10, 50])
@pytest.mark.parametrize("even", [True, False])
def test_the_interval_holds_the_truth_about_95_times_in_100(kind, group_count, even):
    assert coverage(kind, group_count, even) >= 0.935


@pytest.mark.parametrize("scenes_right", [10, 7])
def test_sixty_frames_of_ten_scenes_are_ten_observations(scenes_right):
    scenes = np.repeat(np.arange(10), 6)
    labels = scenes % 2
    logits = np.eye(2)[np.where(scenes < scenes_right, labels, 1 - labels)]
    found = score(logits, labels, "ab", groups=1000 - scenes)
    assert (found.count, found.group_count) == (60, 10)
    assert found.accuracy_ci95 == wilson(scenes_right, 10)
    first, hits = found.per_class[0], (scenes_right + 1) // 2
    assert (first.count, first.group_count) == (30, 5)
    assert first.recall_ci95 == wilson(hits, 5)
    assert first.precision_ci95 == wilson(hits, first.predicted // 6)


def test_groups_of_one_change_nothing():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(49, 3)), rng.integers(3, size=49)
    alone = rng.permutation(49)
    assert score(logits, labels, "abc", groups=alone) == score(logits, labels, "abc")
    ours, theirs = rng.binomial(3, 0.7, (2, 49)) / 3
    assert p_over_images(ours[:9], theirs[:9], alone[:9]) == p_over_images(ours[:9], theirs[:9])


def test_the_paired_test_flips_whole_groups():
    gains = np.array([6, 5, -2, 6, 1])
    flips = [abs(np.dot(signs, gains)) for signs in itertools.product((1, -1), repeat=5)]
    groups, ours = np.repeat(np.arange(5), abs(gains)), np.repeat(gains > 0, abs(gains)) * 1.0
    assert p_over_images(ours, 1 - ours) < 0.001
    assert p_over_images(ours, 1 - ours, groups) == np.mean(np.array(flips) >= gains.sum())


@pytest.mark.parametrize("group_count", [4, 12, 50])
def test_equally_good_models_seldom_differ_on_grouped_images(group_count):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(500):
        groups = np.repeat(np.arange(group_count), rng.geometric(1 / 6, group_count))
        ours, theirs = (rng.random((2, group_count)) < 0.6)[:, groups] * 1.0
        alarms += p_over_images(ours, theirs, groups) < 0.05
    assert alarms <= 0.06 * 500
