"""Novelty, on made-up features whose answer is known."""

import numpy as np
import pytest
from scipy.stats import kstest
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from cifar_jax.inference.novelty import Novelty

CENTRES = np.random.default_rng(0).normal(size=(4, 40))


def draw(labels, seed):
    noise = np.random.default_rng(seed).normal(size=(len(labels), 40))
    return np.float32(CENTRES[labels] + noise)


def test_it_is_the_share_of_held_out_pictures_that_are_more_familiar():
    labels = np.arange(30) % 3
    train, held_out, new = (draw(labels, seed) for seed in (1, 2, 3))
    means = [normalize(train)[labels == label].mean(axis=0) for label in range(3)]
    origin = 0.9 * np.mean(means, axis=0)
    theirs, ours = (
        cosine_similarity(normalize(each) - origin, means - origin).max(axis=1)
        for each in (held_out, new)
    )
    found = Novelty.fit(train, labels, held_out=held_out)(new)
    np.testing.assert_allclose(found, (theirs > ours[:, None]).mean(axis=1))


@pytest.mark.parametrize("copies", [1, 5])
def test_ordinary_pictures_spread_evenly_and_another_class_stands_out(copies):
    """A training picture is near its class's mean, and nearer still if its copies count."""
    found = []
    for seed in range(20):
        labels = np.arange(36) % 3
        groups = np.arange(36).repeat(copies)
        novelty = Novelty.fit(draw(labels, seed + 1)[groups], labels[groups], groups)
        found.append(novelty(draw(labels, seed + 100)))
        assert novelty(draw(np.full(20, 3), seed + 200)).mean() > 0.95
    assert kstest(np.ravel(found), "uniform").statistic < 0.1


def test_no_mean_is_kept_of_one_or_two_pictures_or_scenes():
    labels, groups = np.repeat([0, 1, 2], [6, 2, 6]), np.r_[0:8, [8, 9] * 3]
    features = draw(labels, 1)
    centres = Novelty.fit(features, labels, groups).centres
    assert len(centres) == 1 and cosine_similarity(centres, features).max() < 0.9
    assert Novelty.fit(features[6:], labels[6:], groups[6:]) is None
