import numpy as np
import pytest
from data_samples import encoded, labels_of, load, noise, plant, scene, settings, write
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from cifar_jax.data.images.sizing import choose_shape
from cifar_jax.data.splits.cuts import held_out, shuffle_keys, subset

quick = hypothesis_settings(max_examples=60, derandomize=True, deadline=None)
PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), min_size=1, max_size=80)


def keys(count):
    return shuffle_keys(np.arange(count, dtype=np.uint64), 0, 0)


@quick
@given(PAIRS, st.floats(0.01, 0.99))
def test_a_cut_keeps_groups_whole_and_every_class_in_training(pairs, fraction):
    labels, groups = np.array(pairs).T
    mask = held_out(labels, groups, keys(len(pairs)), fraction)
    assert not set(groups[mask]) & set(groups[~mask])
    assert set(labels[~mask]) == set(labels)


@quick
@given(st.lists(st.integers(2, 90), min_size=2, max_size=6), st.floats(0.05, 0.5), st.data())
def test_cuts_and_subsets_are_stratified(counts, fraction, data):
    labels = np.repeat(np.arange(len(counts)), counts)
    taken = np.bincount(
        labels, held_out(labels, np.arange(len(labels)), keys(len(labels)), fraction)
    )
    assert taken.min() >= 1 and np.abs(taken - fraction * np.array(counts)).max() < 1.5
    size = data.draw(st.integers(len(counts), len(labels)))
    kept = np.bincount(labels, subset(labels, keys(len(labels)), size))
    assert kept.sum() == size and kept.min() >= 1


def test_a_few_large_groups_still_give_a_held_out_split():
    labels, groups = np.arange(120) % 2, np.arange(120) // 40
    assert held_out(labels, groups, keys(120), 0.1).sum() == 40


def test_copies_stay_together_and_are_counted(tmp_path):
    for number in range(40):
        picture, folder = scene(number), tmp_path / "ab"[number % 2]
        write(folder / f"{number}_first.png", encoded(picture))
        write(folder / f"{number}_saved.jpg", encoded(picture, "jpeg", quality=70))
        write(folder / f"{number}_small.png", encoded(picture.resize((40, 30))))
    for seed in range(3):
        dataset = load(tmp_path, split_seed=seed)
        scenes = [{name.split("_")[0] for name in split.ids} for split in dataset.splits.values()]
        assert list(map(len, scenes)) == [32, 4, 4]
        counts = [dataset.facts[kind]["count"] for kind in ("duplicates", "leaks", "conflicts")]
        assert counts == [80, 0, 0]


def test_leaks_and_conflicts_in_given_splits_are_reported(tmp_path):
    plant(tmp_path, "train/a", "train/b", "val/a", "test/a")
    write(tmp_path / "train/a/x.png", encoded(scene(0)))
    write(tmp_path / "test/a/y.jpg", encoded(scene(0).resize((128, 96)), "jpeg"))
    write(tmp_path / "train/b/z.bmp", encoded(noise("train/a/3.png"), "bmp"))
    facts = load(tmp_path).facts
    assert facts["leaks"]["examples"] == [["train/a/x.png", "test/a/y.jpg"]]
    assert facts["conflicts"]["examples"] == [["train/a/3.png", "train/b/z.bmp"]]


def test_one_more_file_moves_hardly_any_other(tmp_path):
    before = labels_of(load(plant(tmp_path, "a", "b", count=50)), "test")
    write(tmp_path / "a/0 new.png", encoded(noise("new")))
    assert len(before.keys() - labels_of(load(tmp_path), "test").keys()) <= 1


PHOTOS = [(3000, 4000, 3), (4000, 3000, 3)]


@pytest.mark.parametrize(
    ("shapes", "keys", "accelerator", "expected"),
    [
        ([(28, 28, 1)], {}, True, (28, 28, 1)),
        ([(32, 96, 3)], {"max_image_size": 48}, False, (32, 96, 3)),
        ([(30, 30, 3)] * 20 + PHOTOS, {}, False, (30, 30, 3)),
        (PHOTOS, {"max_image_size": (48, 224)}, False, (48, 48, 3)),
        (PHOTOS, {"max_image_size": (48, 224)}, True, (224, 224, 3)),
        ([(1000, 4000, 1)], {"max_image_size": 64}, False, (32, 128, 1)),
        ([(90, 100, 3), (100, 90, 3)], {"max_image_size": 224}, False, (96, 96, 3)),
        ([(32, 32, 1)], {"min_image_size": 64, "channels": 3}, False, (64, 64, 3)),
        (PHOTOS, {"image_size": (20, 30)}, True, (20, 30, 3)),
    ],
)
def test_the_size_suits_the_pictures_recipe_and_hardware(shapes, keys, accelerator, expected):
    assert choose_shape(np.array(shapes), settings("", **keys), accelerator) == expected
