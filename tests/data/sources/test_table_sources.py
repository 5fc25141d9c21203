import pytest
from data_samples import encoded, fingerprints, labels_of, load, noise, plant, sizes, write

from cifar_jax.errors import InputError

ANSWER = {f"images/{number}.png": ("cat", "dög")[number % 2] for number in range(12)}
CLEAN = "file,label\n" + "".join(f"{path},{label}\n" for path, label in ANSWER.items())


@pytest.fixture
def table(tmp_path):
    plant(tmp_path, "images", count=12)
    return lambda text, name="labels.csv": write(tmp_path / name, text)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";").replace("file", "File"),
        CLEAN.replace(",", "\t").replace("file", "Image Name"),
        "Pets, spring\n,\n" + CLEAN.replace("\n", ",,\n,,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("images/", "").replace(".png", "").replace("file", "id"),
        CLEAN.replace("images/", "C:\\Users\\me\\images\\").replace(".png", ".PNG"),
        CLEAN.replace("\n", ",x\n"),
        CLEAN + CLEAN.replace("ö", "o\u0308"),
    ],
    ids=["clean", "excel", "tabs", "title", "spaces", "ids", "windows", "columns", "joined"],
)
def test_a_table_as_people_save_it(table, text):
    path = table(text)
    assert labels_of(load(path)) == labels_of(load(path.parent)) == ANSWER


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("2.png,cat", "2.png,cat dög"), "line 4 .*a picture has one label"),
        ("file,label\n", "no rows"),
        (CLEAN.replace("label", "label,Label"), "two columns"),
        (CLEAN.replace("2.png,cat", "2.png,cat, tabby"), "line 4.*more cells"),
        (CLEAN.replace("2.png,cat", '2.png,"cat'), "line 4.*quote"),
        (CLEAN.replace("2.png,cat", "2.png,Cat"), "line 4 has .*'Cat'"),
        (CLEAN.replace("2.png,cat", "2.png,cat."), "line 4 has .*'cat.'"),
        (CLEAN.replace("cat", "1").replace("dög", "1.0"), "'1.0'"),
        (CLEAN + "images/0.png,dög\n", "line 14 .*line 2"),
        (CLEAN.replace("\n", ",split\n"), "line 2: the split is 'split'"),
    ],
    ids=range(12),
)
def test_a_doubtful_table_names_its_cause(table, text, cause):
    with pytest.raises(InputError, match=cause):
        load(table(text))


def test_cells_are_text_and_two_candidates_are_an_error(table, tmp_path):
    write(tmp_path / "images/007.png", encoded(noise("007")))
    path = table(CLEAN + "007,007\n")
    assert labels_of(load(path)) == ANSWER | {"images/007.png": "007"}
    write(tmp_path / "images/007.jpg", encoded(noise("007"), "jpeg"))
    with pytest.raises(InputError, match=r"line 14: '007' could be .*007\.jpg.*007\.png"):
        load(path)


@pytest.mark.parametrize("nothing", ["", "n/a", "#DIV/0!"])
def test_bad_rows_are_reported_with_their_lines(table, nothing):
    dataset = load(table(CLEAN.replace("2.png,cat", f"2.png,{nothing}") + "\ngone.png,cat\n"))
    assert dataset.facts["skipped"] == [
        {"path": "images/2.png", "reason": "labels.csv, line 4: the label is empty"},
        {"path": "gone.png", "reason": "labels.csv, line 15: no such file"},
    ]


def test_columns_can_be_named(table):
    path = table(CLEAN.replace("file,label", "scan,diagnosis"), "scans.csv")
    assert labels_of(load(path.parent, file_column="scan", label_column="Diagnosis")) == ANSWER


def test_the_order_of_rows_does_not_matter(table):
    header, *rows = CLEAN.splitlines()
    backwards = table("\n".join([header, *reversed(rows)]), "backwards.csv")
    assert fingerprints(load(backwards)) == fingerprints(load(table(CLEAN)))


def test_a_split_column_is_kept(table):
    names = ["train"] * 8 + ["Val", "Val", "test", "test"]
    rows = [f"{path},{ANSWER[path]},{name}" for path, name in zip(ANSWER, names, strict=True)]
    dataset = load(table("\n".join(["file,label,split", *rows])))
    assert dataset.splits["validation"].ids.tolist() == ["images/8.png", "images/9.png"]
    assert sizes(dataset) == {"train": 8, "validation": 2, "test": 2}


@pytest.mark.parametrize("name", ["{}/labels.csv", "{}.csv", "{}_labels.csv"])
def test_a_table_for_each_split_finds_its_own_pictures(tmp_path, name):
    plant(tmp_path, "train", "valid", "test", count=4)
    for split in ("train", "valid"):
        write(tmp_path / name.format(split), "id,label\n0,a\n1,b\n2,a\n3,b\n")
    write(tmp_path / "test.csv", "id\n0\n1\n")
    write(tmp_path / "sample_submission.csv", "id,label\n0,a\n1,a\n")
    dataset = load(tmp_path)
    assert sizes(dataset) == {"train": 4, "validation": 4}
    assert labels_of(dataset, "validation") == {f"valid/{n}.png": "abab"[n] for n in range(4)}


def test_a_labels_table_outranks_folders_but_a_class_list_does_not(tmp_path):
    plant(tmp_path, "monday", "tuesday", count=4)
    write(tmp_path / "labels.csv", "number,meaning\n0,monday\n")
    assert load(tmp_path).classes == ("monday", "tuesday")
    rows = [f"{day}/{n}.png,{'ab'[n % 2]}" for day in ("monday", "tuesday") for n in range(4)]
    write(tmp_path / "labels.csv", "\n".join(["file,label", *rows]))
    assert load(tmp_path).classes == ("a", "b")


def test_no_split_cuts_through_a_group(tmp_path):
    rows = [f"{number}.png,{number % 2},lap {number // 4}" for number in range(80)]
    path = write(
        plant(tmp_path, "", count=80) / "labels.csv", "\n".join(["file,label,track", *rows])
    )
    dataset = load(path, group_column="track")
    laps = [{int(name[:-4]) // 4 for name in split.ids} for split in dataset.splits.values()]
    assert list(map(len, laps)) == [16, 2, 2] and len(set.union(*laps)) == 20
    with pytest.raises(InputError, match="no column 'trak'"):
        load(path, group_column="trak")
    with pytest.raises(InputError, match="not a label table"):
        load("digits", group_column="track")


def test_a_split_whose_table_cannot_be_read_is_not_dropped(tmp_path):
    plant(tmp_path, "train", "valid", count=2)
    write(tmp_path / "train.csv", "id,label\n0,a\n1,b\n")
    write(tmp_path / "valid.csv", "0,a\n1,b\n".encode("utf-16"))
    with pytest.raises(InputError, match=r"valid\.csv is not UTF-8"):
        load(tmp_path)
