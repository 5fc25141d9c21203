"""Uneven classes."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import cifar_jax
from cifar_jax.objective import Objective
from cifar_jax.training.resolving import resolve


@pytest.mark.parametrize("recipe", ["scratch", "finetune"])
@pytest.mark.parametrize(
    ("counts", "method"), [((180, 20), "logits"), ((633, 898, 641, 699, 799), "none")]
)
def test_the_recipes_balance_only_clearly_uneven_classes(recipe, counts, method):
    labels = np.repeat(np.arange(len(counts)), counts)
    assert resolve(cifar_jax.get_config(recipe), labels, lambda: True).data.balance == method


@pytest.mark.parametrize(("method", "odds"), [("none", 1 / 9), ("logits", 1), ("weights", 1)])
def test_the_best_answer_for_images_that_show_nothing(method, odds):
    labels = np.repeat([0, 1], [180, 20])
    objective = Objective.for_training(labels, 2, "cross_entropy", 0.0, method)
    targets = np.eye(2, dtype=np.float32)[labels]
    loss = jax.jit(jax.value_and_grad(lambda z: objective.loss(z + 0 * targets, targets)))
    best = minimize(lambda z: tuple(np.float64(x) for x in loss(z)), np.ones(2), jac=True).x
    assert np.exp(best[1] - best[0]) == pytest.approx(odds, rel=0.02)


def test_smoothing_does_not_pull_a_common_class_towards_a_very_rare_one():
    objective = Objective.for_training(
        np.repeat([0, 1], [990, 10]), 2, "cross_entropy", 0.1, "logits"
    )
    gradient = jax.grad(objective.loss)(np.zeros((1, 2)), np.float32([[1, 0]]))
    assert gradient[0, 0] < 0 < gradient[0, 1]
