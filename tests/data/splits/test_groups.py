"""Pictures that belong together stay in one split, whatever the evidence is."""

import csv
import zlib

import numpy as np
import pytest
from data_samples import encoded, load, noise, photo, sizes, write
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageEnhance

from cifar_jax.data.images.signatures import thumbnail
from cifar_jax.data.splits import neighbours
from cifar_jax.data.splits.alignment import align
from cifar_jax.data.splits.sketches import have_copies, sketch
from cifar_jax.errors import InputError


def token(*parts):
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def assert_whole(dataset, group_of, expected):
    """No group lies in two splits, and the splits hold so many groups."""
    groups = [{group_of[str(name)] for name in split.ids} for split in dataset.splits.values()]
    assert list(map(len, groups)) == expected
    assert len(set().union(*groups)) == sum(expected)


def plant_groups(root, pattern, groups=20, each=4, picture=None, **options):
    """Unless `picture` draws them, the pictures of a group have nothing in common."""
    group_of = {}
    for group in range(groups):
        for frame in range(each):
            name = pattern.format(
                label="ab"[group % 2], group=group, frame=frame, token=token(group, frame)
            )
            image = picture(group, frame) if picture else noise(name)
            write(root / name, encoded(image, "jpeg" if picture else "png", **options))
            group_of[name] = group
    return group_of


def shaken(group, frame):
    x, y = noise((group, frame), (2,)) % 9
    return photo(group, 104).crop((x, y, x + 96, y + 96))


CHANGES = {
    "shaken": shaken,
    "relit": lambda g, f: ImageEnhance.Brightness(shaken(g, f)).enhance(0.7 + f / 6),
    "turned": lambda g, f: photo(g).transpose((2 * f + g) % 7),
    "rotated": lambda g, f: photo(g).rotate(5 * f - 7, Image.Resampling.BILINEAR),
    "zoomed": lambda g, f: photo(g).crop((2 * f, 2 * f, 96 - 2 * f, 96 - 2 * f)),
    "resized": lambda g, f: photo(g).resize((40 + 20 * f, 50 + 5 * f)),
    "grey": lambda g, f: photo(g).convert("L" if f else "RGB").rotate(f),
}


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_found_from_their_pixels_alone(tmp_path, change):
    group_of = plant_groups(tmp_path, "{label}/{token}.jpg", picture=CHANGES[change])
    dataset = load(tmp_path)
    assert_whole(dataset, group_of, [16, 2, 2])
    assert dataset.facts["groups"]["count"] == 20


def test_long_bursts_are_found_whole(tmp_path):
    group_of = plant_groups(tmp_path, "{label}/{token}.jpg", groups=10, each=30, picture=shaken)
    assert_whole(load(tmp_path), group_of, [6, 2, 2])


def with_subject(background, name):
    picture = photo(background)
    picture.paste(photo(name, 32).resize((24, 24)), tuple(noise(name, (2,)) % 72))
    return picture


def test_a_scene_in_which_the_subject_moves_is_one_group(tmp_path):
    group_of = plant_groups(
        tmp_path, "{label}/{token}.jpg", picture=lambda g, f: with_subject(g, (g, f))
    )
    assert_whole(load(tmp_path), group_of, [16, 2, 2])


def test_a_fixed_camera_is_cut_picture_by_picture(tmp_path):
    plant_groups(tmp_path, "{label}/{token}.jpg", 100, 1, lambda g, _: with_subject("desk", g))
    dataset = load(tmp_path)
    assert sizes(dataset) == {"train": 80, "validation": 10, "test": 10}
    assert dataset.facts["caveats"] == []


def test_a_camera_for_each_class_is_said_to_flatter_the_figure(tmp_path):
    plant_groups(tmp_path, "{label}/{token}.jpg", 60, 1, lambda g, _: with_subject(g % 2, g))
    (caveat,) = load(tmp_path).facts["caveats"]
    assert "shared scenes" in caveat and "too high" in caveat


def test_simple_drawings_are_not_all_copies_of_each_other(tmp_path):
    def drawing(number, _):
        x, y, radius = noise(number, (3,)) % (30, 30, 12) + (33, 33, 15)
        picture = Image.new("RGB", (96, 96), "white")
        draw = getattr(ImageDraw.Draw(picture), ("ellipse", "rectangle")[number % 2])
        draw((x - radius, y - radius, x + radius, y + radius), "navy")
        return picture

    plant_groups(tmp_path, "{label}/{token}.jpg", 100, 1, drawing)
    assert all(8 <= sizes(load(tmp_path))[name] <= 12 for name in ("validation", "test"))


def test_one_photo_a_class_leaves_nothing_to_hold_out(tmp_path):
    plant_groups(tmp_path, "item{group}/{frame}.jpg", groups=6, picture=CHANGES["resized"])
    dataset = load(tmp_path)
    assert sizes(dataset) == {"train": 24} and dataset.facts["duplicates"]["count"] == 18
    assert "nothing to hold out" in dataset.facts["caveats"][0]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("{label}/clip{group}/{frame}.png", "subfolders"),
        ("{label}/images/anna{group}/day{frame}/1.png", "subfolders"),
        ("{label}/photo{group}_jpg.rf.{token}.png", "stems"),
        ("{label}/video{group}_frame{frame}.png", "stems"),
        ("{label}/IMG_{group:04} ({frame}).png", "stems"),
        ("{label}/{label}_site1_patient{group}_series{frame}_0.png", "stems"),
        ("{label}/p{group}s{frame}.png", "stems"),
    ],
)
def test_folders_and_names_are_evidence(tmp_path, capsys, pattern, words):
    group_of = plant_groups(tmp_path, pattern)
    assert_whole(load(tmp_path), group_of, [16, 2, 2])
    said = capsys.readouterr().err
    assert f"going by {words}" in said and "data.group_by" in said
    assert load(tmp_path, group_by="copies").facts["groups"]["grouped"] == 0


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{number}.png",
        "{label}/{label}.{number}.png",
        "{label}/{number}_{label}.png",
        "{label}/IMG_{number:04}.png",
        "{label}/images/{number}.png",
        "{label}/n0{index}_{number}.png",
        "{label}/data_batch_{batch}_{number}.png",
        "{label}/batch{batch}/{number}.png",
        "{label}/{token}.png",
    ],
)
def test_ordinary_names_are_no_evidence(tmp_path, pattern):
    for index, label in enumerate("ab"):
        for number in range(50):
            known = {"index": index, "batch": number % 5, "token": token(label, number)}
            name = pattern.format(label=label, number=number, **known)
            write(tmp_path / name, encoded(noise(name)))
    facts = load(tmp_path, label_column="folders").facts
    assert (facts["groups"]["grouped"], facts["caveats"]) == (0, [])


def test_one_subfolder_under_two_classes_is_one_group(tmp_path):
    group_of = {}
    for number in range(80):
        name = f"{'ab'[number % 2]}/patient{number // 4}/{number}.png"
        write(tmp_path / name, encoded(noise(name)))
        group_of[name] = number // 4
    assert_whole(load(tmp_path, label_column="folders"), group_of, [16, 2, 2])


def test_too_few_groups_are_cut_through_and_that_is_said(tmp_path):
    plant_groups(tmp_path, "{label}/day{group}/{token}.png", groups=4, each=25)
    dataset = load(tmp_path)
    assert sizes(dataset) == {"train": 80, "validation": 10, "test": 10}
    (caveat,) = dataset.facts["caveats"]
    assert "subfolders" in caveat and "too few groups" in caveat
    assert sizes(load(tmp_path, group_by="folder")) == {"train": 50, "test": 50}


def test_photos_taken_seconds_apart_are_one_burst(tmp_path):
    group_of = {}
    for number in range(80):
        exif, name = Image.Exif(), f"{'ab'[number // 4 % 2]}/{token(number)}.jpg"
        moment = f"2024:05:01 10:{number // 4 * 2:02}:{number % 4 * 3:02}"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = moment
        write(tmp_path / name, encoded(noise(name), "jpeg", exif=exif))
        group_of[name] = number // 4
    dataset = load(tmp_path)
    assert_whole(dataset, group_of, [16, 2, 2])
    assert dataset.facts["groups"]["evidence"] == ["EXIF times (80 images)"]


def table_of(root, **columns):
    """80 pictures in runs of four of one class. Each column is a function of the row's number."""
    names = [f"{token(number)}.png" for number in range(80)]
    with (root / "labels.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "label", *columns])
        for number, name in enumerate(names):
            write(root / name, encoded(noise(name)))
            rows.writerow([name, "ab"[number // 4 % 2], *(f(number) for f in columns.values())])
    return {name: number // 4 for number, name in enumerate(names)}


@pytest.mark.parametrize(
    ("heading", "spelling"),
    [("lesion_id", "L{}"), ("PatientID", "{}"), ("ref", "K-{}"), ("nummer", "{}")],
)
def test_a_column_that_repeats_as_a_patients_would_is_the_group(tmp_path, heading, spelling):
    others = {"sex": lambda n: "mf"[n % 2], "age": lambda n: n // 8, "width": lambda n: n % 20}
    group_of = table_of(tmp_path, **others, **{heading: lambda n: spelling.format(n // 4)})
    dataset = load(tmp_path)
    assert_whole(dataset, group_of, [16, 2, 2])
    assert dataset.facts["groups"]["evidence"] == [f"the column '{heading}' (80 images)"]
    assert load(tmp_path, group_by="none").facts["groups"]["grouped"] == 0


@pytest.mark.parametrize("named", [None, "patient"])
def test_a_group_that_the_sources_own_splits_share_is_a_leak(tmp_path, named):
    table_of(tmp_path, patient=lambda n: n // 4, split=lambda n: "train" if n < 61 else "test")
    dataset = load(tmp_path, group_column=named, val_fraction=0)
    assert dataset.facts["leaks"]["count"] == 3 and len(dataset.splits["test"].unseen()) == 16


def test_names_that_start_again_in_each_split_are_no_leak(tmp_path):
    for split in ("train", "test"):
        plant_groups(tmp_path, split + "/{label}/clip{group}/v{group}_{frame}.png")
    test = load(tmp_path).splits["test"]
    assert len(test.unseen()) == 80 and len(set(test.groups)) == 20


def test_frames_of_one_clip_in_two_given_splits_are_a_leak(tmp_path):
    plant_groups(tmp_path, "train/{label}/clip{group}/{frame}.png")
    plant_groups(tmp_path, "val/{label}/other{group}/{frame}.png", groups=4)
    plant_groups(tmp_path, "test/{label}/clip{group}/1{frame}.png", groups=25, each=1)
    assert len(load(tmp_path).splits["test"].unseen()) == 5


def test_a_test_split_that_repeats_validation_is_said_to(tmp_path):
    plant_groups(tmp_path, "train/{label}/t{token}.png")
    for split in ("val", "test"):
        plant_groups(tmp_path, split + "/{label}/{token}.jpg", 6, 1, lambda g, _: photo(g))
    assert "6 of the 6 test images repeat validation" in load(tmp_path).facts["caveats"][0]


def test_a_pattern_names_the_groups(tmp_path):
    group_of = plant_groups(tmp_path, "{label}/{token}-of-{group}.png")
    assert_whole(load(tmp_path, group_by=r"-of-(\d+)"), group_of, [16, 2, 2])
    for wrong, cause in (("(nothing)", "finds no group"), ("(", "regular"), ("of", "brackets")):
        with pytest.raises(InputError, match=cause):
            load(tmp_path, group_by=wrong)


def test_many_equal_pictures_swamp_no_split(tmp_path):
    plant_groups(tmp_path, "{label}/{token}.png")
    for number in range(40):
        write(tmp_path / f"a/blank{number}.png", encoded(np.zeros((8, 8), np.uint8)))
    assert sizes(load(tmp_path)) == {"train": 96, "validation": 12, "test": 12}


def test_the_test_share_and_stratifying_can_be_set(tmp_path):
    plant_groups(tmp_path, "{label}/{token}.png", groups=100, each=1)
    assert sizes(load(tmp_path, test_fraction=0.3)) == {"train": 60, "validation": 10, "test": 30}
    assert sizes(load(tmp_path, test_fraction=0)) == {"train": 90, "validation": 10}
    cuts = [load(tmp_path, stratify=False, split_seed=seed).splits["test"] for seed in range(6)]
    assert {len(test) for test in cuts} == {10} and len({test.labels.sum() for test in cuts}) > 1
    with pytest.raises(InputError, match="nothing to train on"):
        load(tmp_path, test_fraction=0.95)


@hypothesis_settings(max_examples=25)
@given(st.integers(0, 999), st.floats(-8, 8), st.integers(-5, 5), st.integers(-5, 5))
def test_alignment_undoes_a_small_movement_but_matches_no_stranger(name, angle, x, y):
    moved = photo(name, 112).rotate(angle, Image.Resampling.BILINEAR, translate=(x, y))
    pictures = (photo(name, 112), moved, photo(name + 1, 112))
    first, *others = (thumbnail(picture.crop((8, 8, 104, 104))) for picture in pictures)
    same, stranger = align(np.stack([first, first]), np.stack(others)).mismatch
    assert same < 0.04 and stranger > 0.4


def test_the_index_finds_what_comparing_all_pairs_would(monkeypatch):
    monkeypatch.setattr(neighbours, "CELL_SIZE", 20)
    originals = np.stack([thumbnail(photo(number, 32)) for number in range(300)])
    turns = np.arange(300) % 8
    copies = [
        neighbours.turned(x, neighbours.TURNS[t]) for x, t in zip(originals, turns, strict=True)
    ]
    index = neighbours.Index(neighbours.describe(originals), np.arange(300))
    found = index.search(neighbours.describe(np.stack(copies)), 3, None)
    assert found.places[:, 0].tolist() == list(range(300))
    assert np.array_equal(found.turns[:, 0], neighbours.TURNS[turns])


def test_a_sketch_knows_copies_and_shows_nothing():
    originals = np.stack([thumbnail(photo(number)) for number in range(400)])
    known = sketch(originals[:300])
    copies = [thumbnail(photo(n).resize((60, 50)).transpose(n % 7)) for n in range(20)]
    assert have_copies([np.stack(copies)], known).all()
    assert not have_copies([originals[300:]], known).any()
    # Even a picture's near twin shares no more than chance with it, where a code differs at all.
    twins = sketch(np.roll(originals[:300], 1, axis=1))
    assert 31 < np.bitwise_count(twins ^ known)[twins != known].mean() < 33
