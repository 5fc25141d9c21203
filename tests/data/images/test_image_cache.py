import os
import shutil

import numpy as np
import pytest
from data_samples import (
    encoded,
    fingerprints,
    load,
    noise,
    plant,
    scene,
    settings,
    write,
)

from cifar_jax.data.images import parallel, store
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.images.pictures import read_pictures
from cifar_jax.data.loading import load_dataset, load_for_model
from cifar_jax.errors import CifarJaxError, InputError


def assert_each_id_has_its_pixels(dataset):
    for split in dataset.splits.values():
        assert np.array_equal(split.images(), [noise(name) for name in split.ids])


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
    pixels = next((tmp_path / "cache").rglob("pixels"))
    before = pixels.stat()
    pixels.write_bytes(bytes(before.st_size))  # zeroed, at the same size and time
    os.utime(pixels, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_each_id_has_its_pixels(load(root))
    monkeypatch.setattr(store, "_decode_all", full_disk)
    assert_each_id_has_its_pixels(load(root))


@pytest.mark.parametrize("small", [0, 1e9], ids=["threads", "processes"])
def test_workers_give_the_same_pixels_in_the_same_order(tmp_path, monkeypatch, small):
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "SMALL_PICTURE_SECONDS", small)
    assert_each_id_has_its_pixels(load(plant(tmp_path, "a", "b", count=150)))
    batches = read_pictures(
        [tmp_path, write(tmp_path / "bad.txt", "text")], ImageFormat((8, 8, 3), "crop"), 200
    )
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
    arrays = load_for_model(settings(tmp_path / "x.npz"), "ab", ImageFormat((5, 5, 1), "crop"))
    assert np.array_equal(arrays.parts["all"].hashes, train.hashes)
    assert not np.isin(small.splits["test"].hashes, train.hashes).any()


def test_a_model_takes_any_subset_of_its_classes(tmp_path):
    padded = ImageFormat((4, 6, 1), "pad")
    dogs = load_for_model(settings(plant(tmp_path, "dog")), ("cat", "dog"), padded).parts["all"]
    assert dogs.store.shape[1:] == (4, 6, 1) and dogs.labels.tolist() == [1] * 10
    with pytest.raises(InputError, match=r"'dog'.*the model's classes"):
        load_for_model(settings(tmp_path), ("cat", "cow"), padded)


def test_one_colour_picture_among_grey_ones_keeps_its_colour(tmp_path, monkeypatch):
    monkeypatch.setattr("cifar_jax.data.images.sizing.SAMPLE", 2)
    plant(tmp_path, "train/a", "train/b", shape=(8, 8))
    plant(tmp_path, "test/a")
    assert load(tmp_path).image_shape == (8, 8, 1)  # the test split has no say
    write(tmp_path / "train/a/5.png", encoded(noise(0)))
    assert load(tmp_path).image_shape == (8, 8, 3)
