"""Which names, folders and columns make groups, and which of them take pictures out of a figure."""

import csv
import zlib

import numpy as np
import pytest
from data_samples import encoded, load, noise, photo, sizes, write
from PIL import ImageOps

from cifar_jax.errors import InputError

WORDS = ("kitchen", "garden", "hall", "attic", "porch", "shed", "cellar", "roof", "yard", "lane")


def serial(*parts):
    return zlib.crc32(repr(parts).encode())


def plant(root, pattern, groups, frames=range(4), split=""):
    """Unrelated pixels under each name. Returns each name's group."""
    group_of = {}
    for group in groups:
        for frame in frames:
            name = f"{split}/".lstrip("/") + pattern.format(
                label="ab"[group % 2],
                group=group,
                frame=frame,
                split=split,
                word=WORDS[group % 10],
                letter="abcd"[frame % 4],
                edit=("", "aug_", "crop_", "my_edit_")[frame % 4],
                x=frame // 2,
                y=frame % 2,
                serial=serial(split, group, frame) % 10**6,
            )
            write(root / name, encoded(noise(name)))
            group_of[name] = group
    return group_of


def counted(dataset):
    return len(dataset.splits["test"].unseen())


@pytest.mark.parametrize(
    ("pattern", "groups", "frames"),
    [
        ("{label}/slide{group}_x{x}_y{y}.png", 10, 4),
        ("{label}/P{group}_v{x}_s{y}.png", 8, 4),
        ("{label}/{word}_{frame:04}.png", 6, 35),
        ("{label}/{word}_{frame}0.png", 8, 4),
        ("{label}/{group:04}{letter}.png", 20, 3),
        ("{label}/{edit}IMG_{group}.png", 20, 4),
        ("{label}/frame{frame}_video{group}.png", 20, 4),
        ("{label}/VID_20230503_1412{group:02}_{frame}.png", 8, 4),
    ],
)
def test_the_subject_in_a_name_stays_in_one_split(tmp_path, pattern, groups, frames):
    group_of = plant(tmp_path, pattern, range(groups), range(frames))
    dataset = load(tmp_path)
    homes = [{group_of[name] for name in split.ids} for split in dataset.splits.values()]
    assert len(homes) == 3 and sum(map(len, homes)) == groups == dataset.facts["groups"]["count"]


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/200{group}_{serial}.png",
        "{label}/{word}_s_{serial}.png",  # CIFAR-10's own names: a kind, and a serial number
        "{word}/{word}_{frame}.png",
    ],
)
def test_years_kinds_and_classes_in_names_are_no_groups(tmp_path, pattern):
    plant(tmp_path, pattern, range(6), range(40))
    dataset = load(tmp_path)
    assert sizes(dataset) == {"train": 192, "validation": 24, "test": 24}
    assert (dataset.facts["groups"]["grouped"], dataset.facts["caveats"]) == (0, [])


def test_too_few_slides_are_cut_through_and_that_is_said(tmp_path):
    plant(tmp_path, "{label}/slide{group}_x{x}_y{y}.png", range(4), range(20))
    (caveat,) = load(tmp_path).facts["caveats"]
    assert "stems in the names" in caveat and "too few groups" in caveat


def test_a_cut_far_from_its_size_is_explained(tmp_path):
    plant(tmp_path, "{label}/{word}/{serial}.png", range(6), range(10))
    (caveat,) = load(tmp_path).facts["caveats"]
    assert "test has 20 images instead of 6" in caveat and "subfolders" in caveat


@pytest.mark.parametrize(
    ("pattern", "frames", "caveat"),
    [
        ("{label}/img_{group}_{split}.png", 1, None),
        ("{label}/{group}_{serial}.png", 1, None),
        ("{label}/person_{group}.png", 1, None),
        ("{label}/Screenshot 2023-01-{group:02} at 9.{frame}.{serial}.png", 4, None),
        ("{label}/IMG-202305{group:02}-WA{frame}.png", 4, "only a guess"),
        ("{label}/n010{group}_{serial}.png", 4, "only a guess"),
        ("{label}/clip{group}/{serial}.png", 4, "data.group_by=folder"),
        ("{label}/video{group}_{frame}.png", 4, "number its own"),
    ],
)
def test_clean_given_splits_count_in_full(tmp_path, pattern, frames, caveat):
    for split, count in (("train", 24), ("val", 6), ("test", 6)):
        plant(tmp_path, pattern, range(count), range(frames), split)
    dataset = load(tmp_path, label_column="folders")
    assert (counted(dataset), dataset.facts["leaks"]["count"]) == (6 * frames, 0)
    assert [caveat in said for said in dataset.facts["caveats"]] == [True] * bool(caveat)


@pytest.mark.parametrize(
    ("pattern", "in_test", "frames", "new"),
    [
        ("{label}/patient{group}/{frame}.png", range(17, 27), range(4), 28),
        ("{label}/clip{group}/{frame}.png", range(17, 27), range(4), 28),
        ("{label}/patient{group}/{frame}.png", range(6), range(4), 0),
        ("{label}/video{group}_{frame}.png", range(20), range(4, 5), 0),
        ("{label}/slide{group}_x{x}_y{y}.png", range(18, 22), range(4, 8), 8),
    ],
)
def test_a_subject_in_two_given_splits_is_left_out(tmp_path, pattern, in_test, frames, new):
    plant(tmp_path, pattern, range(20), split="train")
    plant(tmp_path, pattern, in_test, frames, "test")
    dataset = load(tmp_path)
    assert counted(dataset) == new and "data.group_by=copies" in dataset.facts["caveats"][0]
    assert counted(load(tmp_path, group_by="copies")) == len(in_test) * len(frames)


def test_a_copy_does_not_take_a_guessed_group_with_it(tmp_path):
    pattern = "{label}/n010{group}_{serial}.png"
    original = next(iter(plant(tmp_path, pattern, range(20), split="train")))
    plant(tmp_path, pattern, range(20, 40), split="test")
    write(tmp_path / "test/a/n01020_1.png", (tmp_path / original).read_bytes())
    assert counted(load(tmp_path)) == 80


def test_a_clue_that_training_gives_up_does_not_tie_test_to_validation(tmp_path):
    for split in ("train", "val", "test"):
        plant(tmp_path, "{label}/{word}/{serial}.png", range(4), range(5), split)
    assert counted(load(tmp_path)) == 20


@pytest.mark.parametrize("keys", [{}, {"folds": 2}])
def test_copies_of_the_validation_that_we_cut_do_not_count(tmp_path, keys):
    for number in range(30):
        write(tmp_path / f"test/{'ab'[number % 2]}/{number}.jpg", encoded(photo(number), "jpeg"))
        if number < 20:
            write(tmp_path / f"train/{'ab'[number % 2]}/{number}.png", encoded(photo(number)))
    assert counted(load(tmp_path, **keys)) == 10


def table_with(root, heading, cell):
    """100 pictures of alternating classes, of which the last 20 are the test split."""
    with (root / "labels.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "label", "split", heading])
        for n in range(100):
            write(root / f"{n}.png", encoded(noise(n)))
            rows.writerow([f"{n}.png", "ab"[n % 2], "train" if n < 80 else "test", cell(n)])
    return root


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("location", lambda n: WORDS[n // 2 % 3]),
        ("Patient Position", lambda n: ("AP", "PA", "LL")[n // 2 % 3]),
        ("object_color", lambda n: WORDS[n // 2 % 10]),
        ("scan_quality", lambda n: n // 2 % 3),
        ("patient_id", lambda n: ("unknown", "-1", "n/a", n, n)[n % 5]),
    ],
)
def test_a_column_that_describes_the_pictures_is_no_group(tmp_path, heading, cell):
    dataset = load(table_with(tmp_path, heading, cell))
    assert sizes(dataset) == {"train": 72, "validation": 8, "test": 20} and counted(dataset) == 20
    assert (dataset.facts["groups"]["grouped"], dataset.facts["caveats"]) == (0, [])


@pytest.mark.parametrize(
    "heading", ["pid", "patientid", "source_video", "StudyInstanceUID", "site"]
)
def test_a_subjects_column_is_known_by_its_heading(tmp_path, heading):
    dataset = load(table_with(tmp_path, heading, lambda n: n // 6))
    assert (dataset.facts["groups"]["count"], counted(dataset)) == (14, 16)


def test_one_part_with_small_defects_is_cut_picture_by_picture(tmp_path):
    random = np.random.default_rng(0)
    for number in range(130):
        pixels = np.asarray(photo("part", 128)) + random.normal(0, 4, (128, 128, 3))
        y, x = random.integers(10, 110, 2)
        pixels[y : y + 3 * (number % 2), x : x + 3] = 0
        split = "train" if number < 100 else "val" if number < 110 else "test"
        name = f"{split}/{('good', 'bad')[number % 2]}/{number}.png"
        write(tmp_path / name, encoded(np.uint8(pixels.clip(0, 255))))
    write(tmp_path / "test/good/copy.png", (tmp_path / "train/good/0.png").read_bytes())
    assert counted(load(tmp_path)) == 20
    dataset = load(tmp_path / "train")
    assert sizes(dataset) == {"train": 80, "validation": 10, "test": 10}
    assert "fixed camera" in dataset.facts["caveats"][0]


@pytest.mark.parametrize(("size", "colour"), [((96, 128), "black"), ((150, 96), "white")])
def test_a_copy_between_bars_is_found(tmp_path, size, colour):
    for number in range(20):
        pictures = photo(number), ImageOps.pad(photo(number), size, color=colour)
        for place, picture in enumerate(pictures):
            name = f"{'ab'[number % 2]}/{serial(number, place)}.jpg"
            write(tmp_path / name, encoded(picture, "jpeg"))
    assert load(tmp_path).facts["duplicates"]["count"] == 20


@pytest.mark.parametrize("side", [2, 4])
def test_tiny_pictures_are_copies_only_if_they_are_equal(tmp_path, side):
    images, labels = noise("tiny", (100, side, side)), np.arange(100) % 2
    images[99] = images[1]
    train, test = slice(80), slice(80, None)
    arrays = {"x_train": images[train], "y_train": labels[train]}
    np.savez(tmp_path / "set.npz", **arrays, x_test=images[test], y_test=labels[test])
    dataset = load(tmp_path / "set.npz")
    assert (dataset.facts["groups"]["grouped"], counted(dataset)) == (0, 19)


def test_patients_above_the_classes_raise_a_doubt_though_one_lacks_a_class(tmp_path):
    plant(tmp_path, "{group}/{y}/{frame}.png", range(5))
    plant(tmp_path, "{group}/0/{frame}.png", [5])
    with pytest.raises(InputError, match=r"the classes could be .* or '0', '1'"):
        load(tmp_path)
