import numpy as np
import pytest
from data_samples import fingerprints, labels_of, load, noise, sizes, write
from sklearn.datasets import load_digits

from cifar_jax.errors import InputError

X, Y = noise("x", (60, 6, 5, 3)), np.arange(60) % 3


@pytest.fixture
def npz(tmp_path):
    def load_arrays(keys=None, **arrays):
        np.savez(tmp_path / "set.npz", **({"x_train": X, "y_train": Y} | arrays))
        return load(tmp_path / "set.npz", **keys or {})

    return load_arrays


def test_digits_are_scikit_learns():
    dataset, theirs = load("digits"), load_digits()
    assert sizes(dataset) == {"train": 1437, "validation": 180, "test": 180}
    for split in dataset.splits.values():
        places = split.ids.astype(int)
        assert np.abs(split.images()[..., 0] - theirs.images[places] / 16 * 255).max() <= 0.5
        assert np.array_equal(split.labels, theirs.target[places])


def test_ids_are_places_in_the_sources_own_split(npz):
    dataset = npz(x_test=X[:4] // 2, y_test=Y[:4, None])
    assert sizes(dataset) == {"train": 54, "validation": 6, "test": 4}
    validation = dataset.splits["validation"]
    assert np.array_equal(validation.images(), X[validation.ids.astype(int)])
    assert labels_of(dataset, "test") == {"0": "0", "1": "1", "2": "2", "3": "0"}


def test_classes_can_be_named(npz):
    names = np.array(["zebra", "ant", "moth"])
    assert npz(classes=names).classes == ("zebra", "ant", "moth")
    assert labels_of(npz(y_train=names[Y])) == labels_of(npz(classes=names))


def test_the_test_split_has_no_say_in_the_others(npz):
    first = fingerprints(npz(x_test=X[:20], y_test=Y[:20]))
    second = fingerprints(npz(x_test=noise(1, (7, 9, 9)), y_test=np.zeros(7, int)))
    assert first.pop("test") != second.pop("test") and first == second


def test_validation_may_repeat_training_and_is_reported(npz):
    dataset = npz(x_val=X, y_val=Y)
    assert sizes(dataset) == {"train": 60, "validation": 60}
    assert dataset.facts["leaks"]["count"] == 60


def test_grey_has_one_hash_however_it_is_stored(npz):
    grey = X[..., 0]
    assert fingerprints(npz(x_train=grey)) == fingerprints(npz(x_train=np.stack([grey] * 3, -1)))


def test_val_fraction_never_moves_a_test_image(npz):
    none, half = npz({"val_fraction": 0}), npz({"val_fraction": 0.5})
    assert sizes(none) == {"train": 54, "test": 6}
    assert sizes(half) == {"train": 24, "validation": 30, "test": 6}
    assert fingerprints(none)["test"] == fingerprints(half)["test"]
    assert fingerprints(npz({"split_seed": 1}))["test"] != fingerprints(half)["test"]


def test_limit_and_noise_touch_only_training():
    whole, few = load("digits"), load("digits", train_limit=100)
    assert np.bincount(few.splits["train"].labels).tolist() == [10] * 10
    noisy = load("digits", label_noise=0.5)
    changed = (noisy.splits["train"].labels != whole.splits["train"].labels).mean()
    assert noisy.facts["label_noise"] == changed == pytest.approx(0.45, abs=0.02)
    for other in (few, noisy):
        assert labels_of(other, "validation", "test") == labels_of(whole, "validation", "test")
    with pytest.raises(InputError, match="10 classes"):
        load("digits", train_limit=9)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_train": X / 255}, "float64.*uint8"),
        ({"x_train": X.transpose(0, 3, 1, 2)}, "channels last"),
        ({"y_train": Y[1:]}, "one label for each"),
        ({"y_train": np.eye(3, dtype=int)[Y]}, "one label for each"),
        ({"y_train": Y / 2}, "whole numbers"),
        ({"y_train": Y - 1}, "-1 .*out of range"),
        ({"y_train": np.r_[Y[1:], 255]}, "255 .*out of range"),
        ({"classes": np.array(["a", "b"])}, "2 .*out of range"),
        ({"x_test": X, "y_test": Y + 1}, "class '3'"),
        ({"x_val": X}, "y_val"),
        ({"y_train": Y * 0}, "only one class"),
        ({"y_train": Y.astype(object)}, "could run code"),
    ],
)
def test_bad_arrays_name_their_cause(npz, arrays, cause):
    with pytest.raises(InputError, match=cause):
        npz(**arrays)


def test_a_file_that_is_no_npz(tmp_path):
    with pytest.raises(InputError, match=r"np.savez"):
        load(write(tmp_path / "set.npz", "text"))


def records(images, labels):
    return b"".join(x.tobytes() + bytes([y]) for x, y in zip(images, labels, strict=True))


def test_record_files(tmp_path):
    images = noise("tux", (9, 64, 64, 3))
    write(tmp_path / "tux_train.dat", records(images[:6], Y[:6]))
    write(tmp_path / "tux_valid.dat", records(images[6:], [2, 0, 1]))
    dataset = load(tmp_path)
    assert sizes(dataset) == {"train": 6, "validation": 3}
    assert np.array_equal(dataset.splits["validation"].images(), images[6:])
    assert dataset.splits["validation"].labels.tolist() == [2, 0, 1]


def test_records_of_another_shape(tmp_path, npz):
    path = write(tmp_path / "small.dat", records(X, Y))
    assert fingerprints(load(path, record_shape=(6, 5, 3))) == fingerprints(npz())
    with pytest.raises(InputError, match=r"12,289.*data.record_shape"):
        load(path)
