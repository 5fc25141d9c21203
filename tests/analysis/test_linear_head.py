"""The linear head, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from cifar_jax.analysis.linear_head import PENALTIES, cross_validated_logits, deal_folds, fit_head
from cifar_jax.objective import probabilities


def blobs(count, width, seed=0, shares=(0.5, 0.3, 0.2)):
    """Overlapping classes, far from the origin and with axes of unlike lengths."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, count, p=shares)
    centres = np.random.default_rng(9).normal(size=(3, width)) * 2 / width**0.5
    features = (centres[labels] + random.normal(size=(count, width))) * np.geomspace(9, 1, width)
    return (features + 20).astype(np.float32), labels


def scaled(features, like):
    mean = like.mean(axis=0)
    return (features - mean).astype(float) / np.sqrt(np.square(like - mean).sum(axis=1).mean())


def reference(penalty, **options):
    return LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=2000, **options)


@pytest.mark.parametrize(("count", "width"), [(40, 100), (200, 12)])
@pytest.mark.parametrize(("balance", "class_weight"), [("none", None), ("weights", "balanced")])
def test_the_head_is_scikit_learns_logistic_regression(count, width, balance, class_weight):
    (features, labels), (fresh, _) = blobs(count, width), blobs(50, width, seed=1)
    head = fit_head(features, labels, 3, penalty=0.1, balance=balance)
    theirs = reference(0.1, class_weight=class_weight).fit(scaled(features, features), labels)
    expected = theirs.predict_proba(scaled(fresh, features))
    np.testing.assert_allclose(probabilities(head.logits(fresh)), expected, atol=0.01)


def test_the_penalty_is_the_one_with_the_least_held_out_loss():
    (features, labels), (fresh, truth) = blobs(90, 20), blobs(200, 20, seed=1)
    ours, folds = scaled(features, features), PredefinedSplit(deal_folds(labels, None, 5))

    def on_validation(penalty):
        model = reference(penalty).fit(ours, labels)
        return log_loss(truth, model.predict_proba(scaled(fresh, features)))

    def on_folds(penalty):
        answers = cross_val_predict(
            reference(penalty), ours, labels, cv=folds, method="predict_proba"
        )
        return log_loss(labels, answers)

    chosen = fit_head(features, labels, 3, validation=(fresh, truth)).penalty
    assert chosen == min(PENALTIES, key=on_validation)
    assert fit_head(features, labels, 3).penalty == min(PENALTIES, key=on_folds)


def test_adjusting_the_logits_divides_each_probability_by_its_classs_share():
    features, labels = blobs(100, 8, shares=(0.8, 0.15, 0.05))
    plain, adjusted = (
        probabilities(fit_head(features, labels, 3, penalty=1, balance=how).logits(features))
        for how in ("none", "logits")
    )
    expected = plain / np.bincount(labels)
    np.testing.assert_allclose(adjusted, expected / expected.sum(axis=1, keepdims=True), atol=1e-4)


def test_nothing_of_a_fold_reaches_the_head_that_scores_it():
    features, labels = blobs(60, 30)
    out = deal_folds(labels, None, 5) == 2
    first = np.flatnonzero(out)[0]
    changed = features.copy()
    changed[out] *= 50
    changed[first] = features[first]
    before, after = (cross_validated_logits(each, labels, 3) for each in (features, changed))
    np.testing.assert_array_equal(before[first], after[first])


def test_copies_with_coin_toss_labels_score_chance_only_if_their_groups_are_kept_whole():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    features = random.normal(size=(60, 80)).astype(np.float32)[groups]
    labels = random.integers(2, size=60)[groups]
    whole, cut = (
        np.mean(cross_validated_logits(features, labels, 2, groups=g).argmax(axis=1) == labels)
        for g in (groups, None)
    )
    assert whole < 0.65 and cut > 0.9


@pytest.mark.parametrize("labels", [[0, 2], [0, 0, 2], [2, 2, 2]])
@pytest.mark.parametrize("spread", [0, 1])
def test_the_least_data_gives_finite_logits_and_never_an_absent_class(labels, spread):
    features = spread * np.eye(len(labels), 4, dtype=np.float32)
    logits = fit_head(features, np.array(labels), 3).logits(features)
    assert np.isfinite(logits).all() and set(logits.argmax(axis=1)) <= set(labels)
    assert np.isfinite(cross_validated_logits(features, np.array(labels), 3)).all()
