import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cifar_jax.analysis import perturbations, saliency
from cifar_jax.analysis.attacks import Attacker
from cifar_jax.analysis.label_errors import assign_folds, doubt
from cifar_jax.data.dataset import Split
from cifar_jax.data.images.signatures import content_hashes
from cifar_jax.errors import InputError

quick = settings(max_examples=15, derandomize=True, deadline=None, database=None)
CHANGES = {change.name: change for change in perturbations.CHANGES}


def random_images(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def as_split(images, labels):
    places = np.arange(len(images))
    return Split(images, places, labels, places.astype(str), content_hashes(images)[:, None])


@quick
@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3]))
def test_changes_keep_the_shape_repeat_themselves_and_spare_the_input(height, width, channels):
    images = random_images(3, height, width, channels)
    for change in perturbations.changes_for(channels):
        first, second = (change.apply(images, change.strengths[-1]) for _ in range(2))
        assert (first.shape, first.dtype) == (images.shape, np.uint8)
        assert np.array_equal(first, second)
    assert np.array_equal(images, random_images(*images.shape))


@pytest.mark.parametrize("name", CHANGES)
def test_a_higher_strength_changes_more(name):
    ramp = np.linspace(40, 200, 32)
    images = (ramp[:, None, None] + random_images(4, 32, 32, 3) / 6).astype(np.uint8)
    change = CHANGES[name]
    moved = [np.square(change.apply(images, s) - 1.0 * images).mean() for s in change.strengths]
    assert 0 < moved[0] < moved[1] < moved[2]


def test_worked_changes():
    flat, images = np.full((2, 64, 64, 3), 200, np.uint8), random_images(1, 8, 8, 3)
    assert CHANGES["brightness"].apply(flat, 0.4)[:, 0, 0, 0].tolist() == [255, 120]
    assert CHANGES["colour cast"].apply(flat, 0.1)[0, 0, 0].tolist() == [220, 200, 180]
    assert CHANGES["noise"].apply(flat, 8).std() == pytest.approx(8, rel=0.02)
    assert np.array_equal(CHANGES["rotation"].apply(images, 90)[0], np.rot90(images[0]))
    assert np.array_equal(CHANGES["shift"].apply(images, 0.25)[0, 2:, 2:], images[0, :-2, :-2])
    edges = (CHANGES["centre hidden"].apply(images, 0.25) == images).all(axis=-1)
    centre = (CHANGES["background hidden"].apply(images, 0.75) == images).all(axis=-1)
    assert np.array_equal(edges, ~centre)
    assert centre.sum() == centre[0, 2:6, 2:6].sum() == 16


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
@pytest.mark.parametrize("radius", [1, 8])
def test_attacks_find_a_linear_models_worst_case_however_sure_it_is(attack, radius):
    images, labels = random_images(5, 100, 100, 1), np.array([0, 1, 0, 1, 1])
    weights = np.random.default_rng(1).normal(size=(100, 100, 1)).astype(np.float32)

    def forward(pixels):
        return (pixels * weights).sum(axis=(1, 2)) * np.array([1, -1])

    found = getattr(Attacker(forward), attack)(labels, images, radius)
    away = np.where(labels, 1, -1)[:, None, None, None] * np.sign(weights)
    assert np.array_equal(found, np.clip(images + radius * away, 0, 255))


@quick
@given(st.integers(1, 40), st.integers(1, 40), st.data())
def test_occlusion_peaks_on_the_one_pixel_that_matters(height, width, data):
    y, x = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width))
    image = np.zeros((height, width + 1, 1), np.uint8)
    image[y, x] = 255
    heat = saliency.occlusion(lambda batch: batch[:, y, x] * np.array([9.0, 0]), image, 0)
    assert heat[y, x] == 1
    assert (np.abs(np.argwhere(heat) - (y, x)) <= np.array(heat.shape) / 3 + 1).all()


def test_doubt_is_the_rivals_lead():
    chances = np.array([[0.1, 0.8, 0.1], [0.1, 0.45, 0.45], [0.9, 0.1, 0]])
    assert doubt(chances, np.zeros(3, int)) == pytest.approx([0.85, 0.675, 0.1])


def test_folds_are_even_in_each_class_and_keep_groups_together():
    images, labels = random_images(90, 12, 12, 3), np.arange(90) % 3
    folds = assign_folds(as_split(images, labels), 3, seed=0)
    assert np.bincount(3 * labels + folds).tolist() == [10] * 9

    groups = np.r_[:30, :20, 50:90]
    split = dataclasses.replace(as_split(images, labels), labels=np.roll(labels, 1), groups=groups)
    folds = assign_folds(split, 3, seed=0)
    assert np.array_equal(folds[30:50], folds[:20])
    with pytest.raises(InputError, match="too few for 3 folds"):
        assign_folds(split.take(slice(5)), 3, seed=0)


def test_pgd_fools_whatever_fgsm_fools():
    def forward(pixels):
        """Small steps stop on a low hill at 102. Only a step of 8 reaches the wrong class."""
        margin = jnp.interp(pixels.mean((1, 2, 3)), jnp.array([99.0, 102, 106, 108]), heights)
        return jnp.stack([jnp.zeros_like(margin), margin], axis=1)

    heights = jnp.array([-3.0, -1, -3, 1])
    images, labels = np.full((2, 4, 4, 1), 100, np.uint8), np.zeros(2, int)
    for attack in (Attacker(forward).fgsm, Attacker(forward).pgd):
        assert (attack(labels, images, 8) == 108).all()
