import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

from cifar_jax.analysis import calibration
from cifar_jax.analysis.intervals import wilson_interval
from cifar_jax.analysis.metrics import confusion_matrix, score
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.runs.records import Scores, from_json, to_json

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def honest_logits(count, classes, seed=0):
    """Labels drawn from the logits' own softmax, so the right temperature is 1."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2.5, (count, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@quick
@given(st.integers(1, 80), st.integers(3, 9), st.floats(0.7, 4), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_metrics_equal_scikit_learns(count, classes, temperature, seed):
    logits, labels = honest_logits(count, classes, seed)
    every, present, guesses = range(classes), np.unique(labels), logits.argmax(axis=1)
    chances = special.softmax(logits / temperature, axis=1)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(labels, guesses, labels=present)
    expected = {
        "accuracy": sk.accuracy_score(labels, guesses),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, guesses),
        "macro_precision": precision.mean(),
        "macro_recall": recall.mean(),
        "macro_f1": f1.mean(),
        "nll": sk.log_loss(labels, chances, labels=every),
        "brier": np.mean(np.sum((chances - np.eye(classes)[labels]) ** 2, axis=1)),
    } | {
        f"top{k}_accuracy": sk.top_k_accuracy_score(labels, logits, k=k, labels=every)
        for k in (3, 5)
        if k < classes
    }
    found = score(logits, labels, list(map(str, every)), temperature)
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected)
    assert [found.per_class[i].f1 for i in present] == pytest.approx(f1)
    plain = sk.log_loss(labels, special.softmax(logits, axis=1), labels=every)
    assert found.uncalibrated.nll == pytest.approx(plain)
    matrix = sk.confusion_matrix(labels, guesses, labels=every)
    assert (confusion_matrix(labels, guesses, classes) == matrix).all()
    assert from_json(json.loads(json.dumps(to_json(found), allow_nan=False)), Scores) == found


@pytest.mark.parametrize(("right", "count"), [(0, 7), (7, 7), (3, 10), (9225, 10000)])
def test_interval_equals_scipys(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right, count) == pytest.approx(tuple(expected))


def test_absent_class_is_shown_and_left_out_of_the_means():
    found = score(np.eye(3)[[0, 0, 1, 2]], np.array([0, 0, 1, 1]), "abc")
    assert list(to_json(found.per_class[2]).values()) == ["c", 0, None, None, None, 1, None, None]
    assert found.macro_recall == 0.75
    assert not [name for name in to_json(found) if name.startswith("top")]


def test_last_bin_is_closed():
    found = calibration.reliability(np.array([0.95, 1.0]), np.array([True, False]), bins=10)
    assert found.ece == pytest.approx(0.475)


def test_ece_weighs_bins_by_their_images():
    logits = np.log([[0.9, 0.1]] * 3 + [[0.62, 0.38]])
    assert score(logits, np.array([0, 0, 0, 1]), "ab").ece == pytest.approx((0.3 + 0.62) / 4)


def test_coverage_counts_a_confidence_equal_to_the_threshold():
    confidence, correct = np.array([0.5, 0.9, 0.7]), np.array([True, True, False])
    answered, right = calibration.answered_above(confidence, correct, np.array([0, 0.7, 0.95]))
    assert (answered.tolist(), right.tolist()) == ([3, 2, 0], [2, 1, 0])


@pytest.mark.parametrize("scale", [0.3, 1, 5])
def test_temperature_undoes_a_scaling(scale):
    logits, labels = honest_logits(8000, 10)
    assert calibration.fit_temperature(logits * scale, labels) == pytest.approx(scale, rel=0.03)


@pytest.mark.parametrize("count", [1, 10, 200])
@pytest.mark.parametrize("margin", [0.5, 30])
def test_a_perfect_validation_set_earns_no_certainty(count, margin):
    labels = np.arange(count) % 4
    logits = margin * np.eye(4)[labels]
    found = score(logits, labels, "abcd", calibration.fit_temperature(logits, labels))
    assert found.mean_confidence == pytest.approx((count + 1) / (count + 2), abs=1e-5)


def test_no_evidence_leaves_the_temperature_at_one():
    assert calibration.fit_temperature(np.zeros((0, 3)), np.zeros(0, int)) == 1
    assert calibration.fit_temperature(np.ones((4, 3)), np.zeros(4, int)) == 1


def test_nothing_to_score_and_nan_are_errors():
    with pytest.raises(InputError, match="no images"):
        score(np.zeros((0, 2)), np.zeros(0), "ab")
    with pytest.raises(CifarJaxError, match="not finite"):
        score(np.array([[np.nan, 0]]), np.array([0]), "ab")
