"""Readings of a source that agree are one; others are an error whose advice works."""

import json

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from data_samples import encoded, plant, write
from source_samples import answers, counts, lines, opened, pictures

from cifar_jax.data.sources.opening import is_published, source_root
from cifar_jax.errors import InputError
from cifar_jax.runs.outputs import Output

PETS = ("cat", "dog")
ROWS = [(f"day {n // 4}/photo {n}.png", PETS[n % 2]) for n in range(8)]
TRUTH = {name: ("all", label) for name, label in ROWS}
TWO_OF_EACH = {split: {"cat": 2, "dog": 2} for split in ("train", "test")}
RUN_RECORD = '{"format_version": 1, "inputs": {"the class names": "0"}}'
IN_FOLDERS = [(f"{PETS[n % 2]}/p{n}.png", PETS[n % 2]) for n in range(8)]


@pytest.fixture
def days(tmp_path):
    pictures(tmp_path, TRUTH)
    return tmp_path


@pytest.fixture
def pets(tmp_path):
    pictures(tmp_path, dict(IN_FOLDERS))
    return tmp_path


def splits_of(source, rows, **keys):
    found = answers(source, **keys)
    return [found[name][0] if name in found else None for name, _ in rows]


@pytest.mark.parametrize("suffix", ["csv", "txt", "jsonl", "json", "xlsx", "parquet"])
def test_every_format_gives_the_same_rows(days, suffix):
    path, records = days / f"labels.{suffix}", [{"File": f, "Label": c} for f, c in ROWS]
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(["Notes come first"])
        sheet = book.create_sheet()
        for row in [("My pets",), (), ("File", "Label"), *ROWS]:
            sheet.append(row)
        book.save(path)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        texts = {
            "csv": ["File,Label", *ROWS],
            "txt": map(" ".join, ROWS),
            "jsonl": map(json.dumps, records),
            "json": [json.dumps(records)],
        }
        lines(path, *texts[suffix])
    assert answers(days) == answers(path) == TRUTH
    write(path, b"\xff\xfe" + path.read_bytes()[:-9])
    with pytest.raises(InputError, match=path.name):
        opened(days)


@pytest.mark.parametrize(
    ("heading", "cells", "held_out"),
    [
        ("is_valid", ("False", "True"), "validation"),
        ("is_train", ("1", "0"), "test"),
        ("Is Test", ("", "yes"), "test"),
        ("fold", ("train", "dev"), "validation"),
        ("Usage", ("Training", "PrivateTest"), "test"),
        ("holdout", ("False", "True"), "test"),
        ("stage", ("train", "eval"), "validation"),
        ("anything", ("train", "test"), "test"),
    ],
)
def test_a_column_of_splits_however_it_is_written(days, heading, cells, held_out):
    rows = ((*row, cells[n >= 6]) for n, row in enumerate(ROWS))
    lines(days / "train.csv", f"file,label,{heading}", *rows)
    assert splits_of(days, ROWS) == ["train"] * 6 + [held_out] * 2
    assert not opened(days).parts["train"].columns


def test_numbered_folds_are_ignored_only_on_request(days):
    lines(days / "labels.csv", "file,label,fold", *((*row, n % 4) for n, row in enumerate(ROWS)))
    with pytest.raises(InputError, match=r"data\.ignore='fold'"):
        opened(days)
    assert answers(days, ignore="fold") == answers(days, group_column="fold") == TRUTH


def test_other_columns_and_groups_stay_with_their_pictures(days):
    rows = [(*row, f"P{n // 2}" * (n > 0), n) for n, row in enumerate(ROWS)]
    lines(days / "labels.csv", "file,label,Patient ID,age", *reversed(rows))
    part = opened(days, group_column="patient_id").parts["all"]
    assert part.groups.tolist() == part.columns["Patient ID"].tolist() == [row[2] for row in rows]
    assert part.columns["age"].tolist() == list("01234567")


def test_a_column_that_cannot_be_told_is_asked_for(days):
    rows = ((*row, "xy"[n // 2 % 2]) for n, row in enumerate(ROWS))
    lines(days / "metadata.csv", "file,animal,room", *rows)
    with pytest.raises(InputError, match=r"metadata\.csv.*'animal', 'room'"):
        opened(days)
    assert answers(days, label_column="animal") == TRUTH
    assert counts(days, label_column="folders") == {"all": {"day 0": 4, "day 1": 4}}
    with pytest.raises(InputError, match="no column 'animl'"):
        opened(days, label_column="animl")


def test_a_table_that_contradicts_the_class_folders(pets):
    lines(pets / "labels.csv", "file,label", ("cat/p0.png", "dog"), *IN_FOLDERS[1:])
    with pytest.raises(
        InputError, match=r"cat/p0\.png is 'dog' by labels\.csv.*'cat' by the class"
    ):
        opened(pets)
    assert answers(pets, label_column="label")["cat/p0.png"] == ("all", "dog")
    assert answers(pets, label_column="folders")["cat/p0.png"] == ("all", "cat")


def test_pictures_named_by_numbers_under_an_unusual_heading(tmp_path):
    pictures(tmp_path, (f"site{n % 3}/{n}.png" for n in range(6)))
    lines(tmp_path / "data.csv", "sample,label", *enumerate(PETS * 3))
    lines(tmp_path / "history.csv", "epoch,loss", *enumerate("554433"))
    assert counts(tmp_path) == {"all": {"cat": 3, "dog": 3}}


def test_a_test_table_without_the_label_column_labels_nothing(tmp_path):
    plant(tmp_path, "", count=8)
    lines(tmp_path / "train.csv", "file,animal", *((f"{n}.png", PETS[n % 2]) for n in range(4)))
    lines(tmp_path / "test.csv", "file,room", *((f"{n}.png", n % 2) for n in range(4, 8)))
    assert counts(tmp_path) == {"all": {"cat": 2, "dog": 2}}


def test_a_list_whose_labels_have_spaces(days):
    labels = ("Boeing 707", "DC-3", "Cessna Citation X", "DC-3") * 2
    lines(days / "labels.txt", *zip(TRUTH, labels, strict=True), separator=" ")
    assert tuple(label for _, label in answers(days).values()) == labels


def test_a_file_of_labels_for_each_picture(days):
    for name, label in ROWS:
        write(days / name.replace(".png", ".json"), json.dumps({"label": label}))
    with pytest.raises(InputError, match=r"photo 0\.json.*data\.ignore='\*\.json'"):
        opened(days)


def test_an_npz_for_each_split(tmp_path):
    for split in TWO_OF_EACH:
        np.savez(tmp_path / f"{split}.npz", images=np.zeros((4, 8, 8), np.uint8), labels=PETS * 2)
    assert counts(tmp_path) == TWO_OF_EACH


def test_two_tables_must_agree(days):
    lines(days / "first.csv", "file,label", *ROWS)
    lines(days / "second.csv", "file,label", *((name, PETS.index(c)) for name, c in ROWS))
    assert answers(days) == TRUTH
    lines(days / "second.csv", "file,label", (ROWS[0][0], "dog"), *ROWS[1:])
    with pytest.raises(InputError, match=r"data\.ignore='second\.csv' to use first\.csv"):
        opened(days)
    assert answers(days, ignore="second.*") == TRUTH


def test_a_table_of_patients_beside_class_folders(pets):
    lines(pets / "info.csv", "file,patient", *((f, n // 2) for n, (f, _) in enumerate(IN_FOLDERS)))
    part = opened(pets).parts["all"]
    assert part.labels.tolist() == ["cat"] * 4 + ["dog"] * 4
    assert part.columns["patient"].tolist() == list("01230123")


def test_a_table_for_more_pictures_than_were_kept_is_no_fault(pets):
    lines(pets / "info.csv", "file,label", *IN_FOLDERS, *((f"{n}.png", "cat") for n in range(50)))
    lines(pets / "labels.csv", "ClassId,Name", "0,cat", "1,dog")
    source = opened(pets)
    assert not source.skipped and "not used: 50" in source.set_aside[0]


def test_lists_of_names_split_class_folders(pets):
    names = [name for name, _ in IN_FOLDERS]
    lines(pets / "splits/test.txt", *names[6:])
    assert splits_of(pets, IN_FOLDERS) == ["train"] * 6 + ["test"] * 2
    lines(pets / "splits/trainval.txt", *names[1:6])
    lines(pets / "splits/val.txt", "p4", "p5")
    assert splits_of(pets, IN_FOLDERS) == [None] + ["train"] * 3 + ["validation"] * 2 + ["test"] * 2
    assert "1 image, 'cat/p0.png'" in opened(pets).set_aside[0]


def test_a_picture_in_two_lists_is_held_out(pets):
    lines(pets / "train.txt", *IN_FOLDERS[:7], separator=" ")
    lines(pets / "test.txt", *IN_FOLDERS[6:], separator=" ")
    assert splits_of(pets, IN_FOLDERS) == ["train"] * 6 + ["test"] * 2
    assert "listed for two splits" in opened(pets).set_aside[0]


def test_a_list_may_divide_the_training_folder_but_not_undo_the_test_folder(tmp_path):
    plant(tmp_path, "train/a", "train/b", "test/a", count=2)
    lines(tmp_path / "val.txt", "train/a/0.png", "train/b/0.png")
    assert counts(tmp_path) == {
        "train": {"a": 1, "b": 1},
        "validation": {"a": 1, "b": 1},
        "test": {"a": 2},
    }
    lines(tmp_path / "train.txt", "test/a/0.png")
    with pytest.raises(InputError, match=r"test/a/0\.png is in test .* but in train by train\.txt"):
        opened(tmp_path)


def test_splits_in_the_pictures_names(tmp_path):
    pictures(tmp_path, (f"{c}/{s}_{n}.png" for c in PETS for s in ("train", "test") for n in "12"))
    assert counts(tmp_path) == TWO_OF_EACH


def test_one_table_over_split_folders(tmp_path):
    names = pictures(tmp_path, (f"{s}_images/{n}.png" for s in ("train", "test") for n in range(4)))
    path = lines(tmp_path / "all.csv", "file,label", *zip(names, PETS * 4, strict=True))
    assert counts(tmp_path) == counts(path) == TWO_OF_EACH


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("holdout.txt", "cat/p0.png\ndog/p1.png\n"),
        ("info.json", '{"held": ["p0", "p1"]}'),
        ("export.xml", '<a file="cat/p0.png"/><a file="dog/p1.png"/>'),
        ("val_indices.npy", "?"),
        ("partition.txt", "cat/p0.png 0\ndog/p1.png 0\ndog/p3.png 1\n"),
        ("sheet.xls", "?"),
        ("test.txt", "3\n5\n"),
    ],
)
def test_what_may_hold_labels_or_splits_stops_the_reading(pets, name, content):
    write(pets / name, content)
    with pytest.raises(InputError, match=rf"{name}.*data\.ignore='{name}'"):
        opened(pets)
    assert counts(pets, ignore=name) == {"all": {"cat": 4, "dog": 4}}


def test_other_files_are_counted_and_stop_nothing(pets):
    for name in ("README.txt", "LICENSE.txt"):
        write(pets / name, "cat/p0.png by Ann\ndog/p1.png by Bo\n")
    assert opened(pets).set_aside == []
    for name in ("cat/1.dcm", "cat/2.dcm", "dog/3.pdf"):
        write(pets / name, "?")
    write(pets / "class_names.json", '{"0": "cat", "1": "dog"}')
    source = opened(pets)
    assert "2 .dcm, 1 .pdf" in source.set_aside[0] and "class_names.json" in source.set_aside[1]
    assert source.skipped == []


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("EU AS NA", "EU AS NA"), ("+ - -", "+ -"), ("0 1 NA", "0 1"), ("rice dal nan", None)],
)
def test_a_label_that_looks_missing(days, labels, classes):
    lines(days / "labels.csv", "file,label", *zip(TRUTH, labels.split() * 3, strict=False))
    if classes:
        assert set(counts(days)["all"]) == set(classes.split())
    else:
        with pytest.raises(InputError, match="'nan' could be a class or a missing label"):
            opened(days)


@pytest.mark.parametrize(
    "cell", ["cat dog", "cat|owl", '"cat, owl"', '"cat,dog"', "\"['cat', 'dog']\""]
)
def test_several_labels_in_a_cell(days, cell):
    lines(days / "labels.csv", "file,label", *ROWS[1:], (ROWS[0][0], cell))
    with pytest.raises(InputError, match=r"line 9 .*a picture has one label"):
        opened(days)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(", "not a regular"), ("p", "brackets"), ("(z)", "no picture's name")]
)
def test_a_bad_label_pattern(pets, pattern, cause):
    with pytest.raises(InputError, match=cause):
        opened(pets, label_pattern=pattern)


@pytest.mark.parametrize(
    "form",
    [
        "{}/{}_mask.png",
        "{}/{}_mask_1.png",
        "{}/mask-{}.png",
        "{}/masks/{}.png",
        "ground_truth/{}/x{}.png",
    ],
)
def test_masks_are_set_aside(pets, form):
    for n, (_, label) in enumerate(IN_FOLDERS):
        write(pets / form.format(label, f"p{n}"), encoded(np.tri(8, k=n - 4, dtype=bool)))
    source = opened(pets)
    assert sorted(source.parts["all"].paths) == sorted(dict(IN_FOLDERS))
    assert "masks are not used: 8 images" in source.set_aside[0] and not source.skipped


@pytest.mark.parametrize(
    "classes",
    [("mask", "no_mask"), ("with_mask", "without_mask"), ("helmet", "mask"), ("gas masks", "hats")],
)
def test_a_class_may_be_named_mask(tmp_path, classes):
    assert counts(plant(tmp_path, *classes, count=3)) == {"all": dict.fromkeys(classes, 3)}


def test_our_own_outputs_are_never_data(pets):
    before = answers(pets)
    write(pets / "first try/run.json", RUN_RECORD)
    write(pets / "cat/search/sweep.json", '{"trials": {"cnn-0123abcd": {}}}')
    plant(pets, "first try/figures", "cat/search/a/figures", "dog/runs/inspect", count=1)
    lines(pets / "first try/predictions.csv", "id,label", "cat/p0.png,dog")
    Output.choose(None, pets / "cat/sheet.png", overwrite=False).write(encoded(np.eye(8) > 0))
    lines(pets / "answers.csv", "path,prediction,confidence", "cat/p0.png,dog,0.9")
    lines(pets / "audit.csv", "id,label,suggestion,score", "cat/p0.png,cat,dog,0.9")
    assert answers(pets) == before


def test_a_folder_named_as_a_built_in_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "digits/run.json", RUN_RECORD)
    plant(tmp_path / "digits", "one", "two", count=2)
    assert opened("digits").published
    (tmp_path / "digits/run.json").unlink()
    with pytest.raises(InputError, match=r"\./digits .* builtin:digits"):
        opened("digits")
    assert opened("builtin:digits").published and is_published("builtin:digits")
    assert not opened("./digits").published and not is_published("./digits")
    assert source_root("digits") is None and source_root("./digits").samefile("digits")
