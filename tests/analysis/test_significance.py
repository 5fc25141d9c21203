import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cifar_jax.analysis import significance
from cifar_jax.data.splits import cuts


def test_the_interval_by_hand():
    reach = 4.302653 * 0.01 / 3**0.5  # Student's t for two degrees of freedom
    assert significance.mean_interval([0.5, 0.51, 0.52]) == pytest.approx(
        [0.51 - reach, 0.51 + reach]
    )
    assert significance.mean_interval([0.5]) is None


def test_one_model_a_side_gives_mcnemars_exact_test():
    ours, theirs = np.array([1] * 9 + [0] + [1] * 50), np.array([0] * 9 + [1] + [1] * 50)
    assert significance.p_over_images(ours, theirs) == pytest.approx(2 * 11 / 1024)
    assert significance.p_over_images(ours, ours) == 1


def test_several_models_a_side_agree_with_flipping_signs():
    rng = np.random.default_rng(1)
    ours, theirs = (rng.binomial(3, chance, 600) / 3 for chance in (0.72, 0.7))
    sums = rng.choice([-1, 1], (20_000, 600)) @ (ours - theirs)
    expected = np.mean(np.abs(sums) >= abs((ours - theirs).sum()))
    assert significance.p_over_images(ours, theirs) == pytest.approx(expected, abs=0.02)


def test_lucky_seeds_seldom_earn_a_verdict_however_sure_the_images_are():
    draws = np.random.default_rng(0).normal(0.8, 0.02, (500, 2, 3))
    verdicts = [significance.verdict(1, significance.p_over_seeds(*pair), 0) for pair in draws]
    assert 0 < verdicts.count("better") <= 0.05 * len(verdicts)
    assert significance.verdict(0.3, significance.p_over_seeds([0.9], [0.6, 0.6]), 0) is None
    assert (
        significance.verdict(0.01, significance.p_over_seeds([0.9] * 2, [0.89] * 2), 1) == "unclear"
    )


def test_many_comparisons_are_corrected():
    assert significance.adjusted([0.02, None, 0.5, 0.9]) == pytest.approx([0.06, None, 0.75, 0.9])


@given(st.integers(2, 6), st.integers(2, 6), st.integers(0, 2**31))
def test_the_tests_are_scipys(ours, theirs, seed):
    rng = np.random.default_rng(seed)
    a, b, p_values = rng.random(ours), rng.random(theirs) / 3, rng.random(ours).round(1)
    assert significance.p_over_seeds(a, b) == pytest.approx(
        stats.ttest_ind(a, b, equal_var=False)[1]
    )
    assert significance.adjusted(p_values) == pytest.approx(stats.false_discovery_control(p_values))
    wins = np.repeat([1, 0], [ours, theirs])
    exact = stats.binomtest(ours, ours + theirs).pvalue
    assert significance.p_over_images(wins, 1 - wins) == pytest.approx(exact)


@given(st.integers(2, 5), st.integers(0, 2**31))
def test_folds_cut_no_group_and_leave_none_empty(count, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(3, size=80), rng.permutation(80) % rng.integers(10, 80)
    folds = cuts.folds(labels, groups, rng.random(80), count)
    assert set(folds) == set(range(count))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
