import os
import shutil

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
    scene,
    settings,
    sizes,
    write,
)

from cifar_jax.data import parallel, store
from cifar_jax.data.loading import load_dataset, load_for_model
from cifar_jax.data.pictures import read_pictures
from cifar_jax.errors import CifarJaxError, InputError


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


@pytest.mark.parametrize("names", [("car", "train"), ("invalid", "valid"), ("flask", "test tube")])
def test_a_class_may_sound_like_a_split(tmp_path, names):
    assert load(plant(tmp_path, *names)).classes == names


@pytest.mark.parametrize(
    "folders",
    [
        ("a", "b", "test"),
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


def test_a_few_broken_files_are_skipped_and_many_are_an_error(tmp_path, capsys):
    plant(tmp_path, "a", "b")
    write(tmp_path / "a/0cut.jpg", encoded(scene(0), "jpeg")[:800])
    write(tmp_path / "b/empty.png", b"")
    for _ in ("decoded", "from the cache"):
        dataset = load(tmp_path)
        assert [item["path"] for item in dataset.facts["skipped"]] == ["a/0cut.jpg", "b/empty.png"]
        assert "skipped 2 of 22" in capsys.readouterr().err
        assert_each_id_has_its_pixels(dataset)
    for number in range(6):
        write(tmp_path / f"b/empty{number}.png", b"")
    with pytest.raises(InputError, match="8 of the 28 images"):
        load(tmp_path)
    assert len(load_dataset(settings(tmp_path), strict=False).facts["skipped"]) == 8


def add(root):
    write(root / "a/new.png", encoded(noise("new")))


def relabel(root):
    (root / "a/0.png").rename(root / "b/moved.png")


def edit_in_disguise(root):
    before = (path := root / "a/same_size.bmp").stat()
    write(path, encoded(noise("other"), "bmp"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [add, relabel, edit_in_disguise])
def test_the_cache_notices_a_change(tmp_path, monkeypatch, change):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = plant(tmp_path / "set", "a", "b")
    write(root / "a/same_size.bmp", encoded(noise("first"), "bmp"))
    before = fingerprints(load(root))
    change(root)
    assert fingerprints(load(root)) != before
    assert fingerprints(load(root)) == fingerprints(load(shutil.copytree(root, tmp_path / "copy")))
    assert len(list((tmp_path / "cache").rglob("pixels"))) == 2  # the old version is gone


def test_the_cache_is_reused_mended_and_never_half_written(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = plant(tmp_path / "set", "a", "b")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as broken:
        broken.setattr(store, "_decode_all", full_disk)
        with pytest.raises(CifarJaxError, match=r"No space left.*XDG_CACHE_HOME"):
            load(root)
    assert not list((tmp_path / "cache").rglob("pixels"))

    load(root)
    os.truncate(next((tmp_path / "cache").rglob("pixels")), 100)
    assert_each_id_has_its_pixels(load(root))
    monkeypatch.setattr(store, "_decode_all", full_disk)
    assert_each_id_has_its_pixels(load(root))


@pytest.mark.parametrize("small", [0, 1e9], ids=["threads", "processes"])
def test_workers_give_the_same_pixels_in_the_same_order(tmp_path, monkeypatch, small):
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "SMALL_PICTURE_SECONDS", small)
    assert_each_id_has_its_pixels(load(plant(tmp_path, "a", "b", count=150)))
    batches = read_pictures([tmp_path, write(tmp_path / "bad.txt", "text")], (8, 8, 3), "crop", 200)
    names, images = next(batches)
    assert names == sorted(map(str, tmp_path.glob("*/*")))[:200]
    assert np.array_equal(images, [noise(name.removeprefix(f"{tmp_path}/")) for name in names])
    with pytest.raises(InputError, match=r"bad\.txt"):
        next(batches)


def test_hashes_and_splits_do_not_depend_on_size_or_container(tmp_path):
    root = plant(tmp_path / "set", "a", "b")
    small = load(root)
    assert fingerprints(load(root, image_size=300, channels=1)) == fingerprints(small)
    train = small.splits["train"]
    np.savez(tmp_path / "x.npz", x_train=train.images(), y_train=np.array(["a", "b"])[train.labels])
    arrays = load_for_model(settings(tmp_path / "x.npz"), "ab", (5, 5, 1), "crop").splits["all"]
    assert len(arrays) == 16 and len(arrays.without(train.hashes)) == 0
    assert len(small.splits["test"].without(train.hashes)) == 2


def test_a_model_takes_any_subset_of_its_classes(tmp_path):
    dataset = load_for_model(settings(plant(tmp_path, "dog")), ("cat", "dog"), (4, 6, 1), "pad")
    assert dataset.image_shape == (4, 6, 1) and dataset.splits["all"].labels.tolist() == [1] * 10
    with pytest.raises(InputError, match=r"'dog'.*the model's classes"):
        load_for_model(settings(tmp_path), ("cat", "cow"), (4, 6, 1), "pad")


def test_one_colour_picture_among_grey_ones_keeps_its_colour(tmp_path, monkeypatch):
    monkeypatch.setattr("cifar_jax.data.sizing.SAMPLE", 2)
    plant(tmp_path, "train/a", "train/b", shape=(8, 8))
    plant(tmp_path, "test/a")
    assert load(tmp_path).image_shape == (8, 8, 1)  # the test split has no say
    write(tmp_path / "train/a/5.png", encoded(noise(0)))
    assert load(tmp_path).image_shape == (8, 8, 3)


@pytest.mark.slow
def test_real_flowers():
    dataset = load(real("flowers"))
    assert sizes(dataset) == {"train": 2936, "validation": 367, "test": 367}
    assert dataset.facts["leaks"]["count"] == 0
    assert dataset.facts["conflicts"]["examples"] == [
        ["roses/15922772266_1167a06620.jpg", "tulips/15922772266_1167a06620.jpg"]
    ]
