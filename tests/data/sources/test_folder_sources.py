import numpy as np
import pytest
from data_samples import (
    encoded,
    fingerprints,
    labels_of,
    load,
    noise,
    plant,
    real,
    sizes,
    write,
)

from cifar_jax.errors import InputError


def assert_each_id_has_its_pixels(dataset):
    for split in dataset.splits.values():
        assert np.array_equal(split.images(), [noise(name) for name in split.ids])


def test_class_folders_are_cut_by_class(tmp_path):
    dataset = load(plant(tmp_path, "10", "2", "1", "B", "a"))
    assert dataset.classes == ("1", "2", "10", "a", "B")
    assert [np.bincount(split.labels).tolist() for split in dataset.splits.values()] == [
        [8] * 5,
        [1] * 5,
        [1] * 5,
    ]
    assert all(path.startswith(f"{label}/") for path, label in labels_of(dataset).items())
    assert_each_id_has_its_pixels(dataset)


def test_litter_is_no_class_no_image_and_no_error(tmp_path):
    clean = fingerprints(load(plant(tmp_path, "a", "b")))
    plant(tmp_path, ".ipynb_checkpoints", "a/.ipynb_checkpoints", "__MACOSX/a", "runs/x/figures")
    for name in ("a/._1.png", "a/Thumbs.db", "LICENSE", "b/IMG.MOV", "b/IMG.AAE", "notes/a.txt"):
        write(tmp_path / name, "BM is not a bitmap")
    write(tmp_path / "runs/x/config.json", "{}")
    (tmp_path / "empty").mkdir()
    dataset = load(tmp_path)
    assert fingerprints(dataset) == clean and dataset.facts["skipped"] == []


def test_odd_names_and_links_are_followed(tmp_path):
    root = plant(tmp_path / "set", "a", "b")
    for name in ("a/x.JPG", "a/y.Png", "a/no_extension", "a/deep/er/z.png"):
        write(root / name, encoded(noise(name)))
    (root / "c").symlink_to(plant(tmp_path, "elsewhere") / "elsewhere")
    (root / "a" / "loop").symlink_to(root)
    dataset = load(root)
    assert dataset.classes == ("a", "b", "c") and sum(sizes(dataset).values()) == 34


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "valid", "Test"),
        ("training", "validation", "testing"),
        ("data/train_set", "data/val", "data/test_images"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
    ],
)
def test_split_folders_are_kept(tmp_path, names, capsys):
    dataset = load(plant(tmp_path, *(f"{name}/{label}" for name in names for label in "ab")))
    for split, name in zip(dataset.splits.values(), names, strict=True):
        assert len(split) == 20 and all(path.startswith(name) for path in split.ids)
    assert f"validation is {names[1].split('/')[0]}" in capsys.readouterr().err


def test_split_folders_inside_class_folders(tmp_path):
    dataset = load(plant(tmp_path, "a/train", "a/test", "b/train", "b/test"))
    assert sizes(dataset) == {"train": 18, "validation": 2, "test": 20}
    assert all(
        path.startswith(f"{label}/test") for path, label in labels_of(dataset, "test").items()
    )


def test_classes_are_matched_by_name(tmp_path):
    plant(tmp_path, "train/a", "train/b", "train/c", "val/a", "val/c", "test/c/day")
    (tmp_path / "val/b").mkdir()
    dataset = load(tmp_path)
    assert dataset.splits["validation"].labels.tolist() == [0] * 10 + [2] * 10
    assert dataset.splits["test"].labels.tolist() == [2] * 10


@pytest.mark.parametrize(
    "names",
    [
        ("car", "train"),
        ("invalid", "valid"),
        ("flask", "test tube"),
        ("control", "test", "treated"),
        ("bullet train", "car", "test tube"),
    ],
)
def test_a_class_may_sound_like_a_split(tmp_path, names):
    assert load(plant(tmp_path, *names)).classes == names


@pytest.mark.parametrize(
    "folders",
    [
        ("a", "b", "unlabelled"),
        ("a", "b", "no_label"),
        ("train/a", "train/b", "test"),
        ("train/a", "train/b", "test/images"),
        ("train/a", "train/b", "seg_pred/seg_pred"),
    ],
)
def test_loose_test_images_are_left_to_predict(tmp_path, folders, capsys):
    dataset = load(plant(tmp_path, *folders))
    assert dataset.classes == ("a", "b") and sum(sizes(dataset).values()) == 20
    assert "predict" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (("train/a", "train/b", "val/b", "val/d"), "class 'd'"),
        (("train/a", "train/b", "val/a", "valid/b"), "ambiguous.*'val', 'valid'"),
        (("train/a", "train/b", "extra/a"), "ambiguous.*'extra'"),
        (("cat/day", "cat/night", "dog/day", "dog/night"), "ambiguous.*'day'"),
        (("val/a", "val/b", "test/a"), "no training split"),
        (("a", "b", "test"), "'test' .* could be a class"),
        (("a", "b", "holdout/a", "holdout/b"), "'holdout' .* may be a split"),
        (("images", "thumbnails"), "do not look like classes"),
        (("cats",), "only one class.*'cats'"),
        (("",), "no labels"),
        (("train", "test"), "no labels"),
        ((), "holds no images"),
    ],
)
def test_a_bad_layout_names_its_cause(tmp_path, folders, cause):
    with pytest.raises(InputError, match=cause):
        load(plant(tmp_path, *folders, count=2))


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        load(tmp_path / "nowhere")


@pytest.mark.slow
def test_real_flowers():
    dataset = load(real("flowers"))
    assert sizes(dataset) == {"train": 2936, "validation": 367, "test": 367}
    assert dataset.facts["leaks"]["count"] == 0
    assert dataset.facts["conflicts"]["examples"] == [
        ["roses/15922772266_1167a06620.jpg", "tulips/15922772266_1167a06620.jpg"]
    ]
