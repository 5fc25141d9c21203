"""Small mock-ups of well-known sets, laid out as they are downloaded."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io
from data_samples import encoded, load, noise, write
from source_samples import answers, counts, lines, opened, pictures

from cifar_jax.errors import InputError


def each(count, *classes):
    return dict.fromkeys(classes, count)


def mask(number):
    pixels = np.zeros((8, 8), np.uint8)
    pixels[: 1 + number % 7] = 255
    return encoded(pixels)


def advised(source, key, cause):
    """The value for `key` that the error about `source` advises."""
    with pytest.raises(InputError, match=cause) as caught:
        opened(source)
    return str(caught.value).partition(f"data.{key}='")[2].partition("'")[0]


def test_oxford_pets(tmp_path):
    breeds = ("Abyssinian", "Bengal", "great_pyrenees", "pug")
    rows = [
        (f"{b}_{n}", i + 1, i // 2 + 1, i % 2 + 1) for n in range(6) for i, b in enumerate(breeds)
    ]
    for number, (name, *_) in enumerate(rows):
        pictures(tmp_path, [f"images/{name}.jpg"])
        write(tmp_path / f"annotations/trimaps/{name}.png", mask(number))
        write(tmp_path / f"annotations/xmls/{name}.xml", "<annotation/>")
    write(tmp_path / "images/Abyssinian_1.mat", b"MATLAB")
    lines(
        tmp_path / "annotations/list.txt",
        "#Image CLASS-ID SPECIES BREED ID",
        "#ID: 1:37",
        *rows,
        separator=" ",
    )
    lines(tmp_path / "annotations/trainval.txt", *rows[:16], separator=" ")
    lines(tmp_path / "annotations/test.txt", *rows[16:], separator=" ")
    pattern = advised(tmp_path, "label_pattern", r"which column of annotations/list\.txt")
    assert counts(tmp_path, label_pattern=pattern) == {
        "train": each(4, *breeds),
        "test": each(2, *breeds),
    }
    assert counts(tmp_path, label_column="column 2")["test"] == each(2, *"1234")


def test_cub_birds(tmp_path):
    birds = ("001.Albatross", "002.Auklet")
    names = [f"{bird}/{bird[4:]}_{n:04}.jpg" for bird in birds for n in range(4)]
    pictures(tmp_path / "images", names)
    lines(tmp_path / "images.txt", *enumerate(names, 1), separator=" ")
    lines(tmp_path / "classes.txt", *enumerate(birds, 1), separator=" ")
    lines(tmp_path / "image_class_labels.txt", *(f"{n + 1} {n // 4 + 1}" for n in range(8)))
    lines(tmp_path / "train_test_split.txt", *(f"{n + 1} {n % 2}" for n in range(8)))
    ignore = advised(tmp_path, "ignore", r"train_test_split\.txt")
    assert counts(tmp_path, ignore=ignore) == {"all": each(4, *birds)}


def test_food_101(tmp_path):
    foods = ("apple_pie", "waffles")
    for split, numbers in (("train", range(100, 104)), ("test", range(200, 202))):
        names = {food: [f"{food}/{i}{n}" for n in numbers] for i, food in enumerate(foods, 1)}
        flat = [name for food in foods for name in names[food]]
        pictures(tmp_path / "images", (f"{name}.jpg" for name in flat))
        lines(tmp_path / f"meta/{split}.txt", *flat)
        write(tmp_path / f"meta/{split}.json", json.dumps(names))
    lines(tmp_path / "meta/classes.txt", *foods)
    lines(tmp_path / "meta/labels.txt", "Apple pie", "Waffles")
    lines(tmp_path / "license_agreement.txt", "The pictures belong to their authors.")
    assert counts(tmp_path) == {"train": each(4, *foods), "test": each(2, *foods)}


def test_tiny_imagenet(tmp_path):
    wnids = ("n01443537", "n01629819")
    for wnid in wnids:
        names = pictures(tmp_path / f"train/{wnid}/images", (f"{wnid}_{n}.JPEG" for n in range(4)))
        boxes = ((name, 0, n % 2, 63, 58) for n, name in enumerate(names))
        lines(tmp_path / f"train/{wnid}/{wnid}_boxes.txt", *boxes, separator="\t")
    names = pictures(tmp_path / "val/images", (f"val_{n}.JPEG" for n in range(4)))
    rows = ((name, wnids[n % 2], 0, 32, 44, 62) for n, name in enumerate(names))
    lines(tmp_path / "val/val_annotations.txt", *rows, separator="\t")
    pictures(tmp_path / "test/images", (f"test_{n}.JPEG" for n in range(4)))
    lines(tmp_path / "wnids.txt", *wnids)
    lines(tmp_path / "words.txt", "n01443537\tgoldfish, Carassius auratus", "n01629819\tsalamander")
    assert counts(tmp_path) == {"train": each(4, *wnids), "validation": each(2, *wnids)}
    assert not opened(tmp_path).skipped


@pytest.mark.parametrize(
    ("folders", "file"),
    [
        (("Images/n02085620-Chihuahua", "Images/n02085782-spaniel"), "train_list.mat"),
        (("cars_train", "cars_test"), "devkit/cars_train_annos.mat"),
        (("jpg",), "imagelabels.mat"),
    ],
    ids=["stanford dogs", "stanford cars", "flowers-102"],
)
def test_sets_with_matlab_lists(tmp_path, folders, file):
    pictures(tmp_path, (f"{folder}/image_{n:05}.jpg" for folder in folders for n in range(4)))
    scipy.io.savemat(write(tmp_path / file, b""), {"labels": np.arange(4)})
    assert advised(tmp_path, "ignore", file) == file


def test_describable_textures(tmp_path):
    kinds = ("banded", "woven")
    names = pictures(tmp_path / "images", (f"{k}/{k}_{n:04}.jpg" for n in range(6) for k in kinds))
    for number in range(1, 11):
        turned = np.roll(names, 2 * number - 2).tolist()
        for start, split in enumerate(("train", "val", "test")):
            lines(tmp_path / f"labels/{split}{number}.txt", *turned[4 * start : 4 * start + 4])
    write(tmp_path / "imdb/imdb.mat", b"MATLAB")
    ignore = advised(tmp_path, "ignore", r"imdb\.mat")
    with pytest.raises(InputError, match="one list for each split") as caught:
        opened(tmp_path, ignore=ignore)
    found = answers(tmp_path, ignore=str(caught.value).split("'")[-2])
    assert [found[f"images/{name}"][0] for name in names[::4]] == ["train", "validation", "test"]


def test_caltech_101(tmp_path):
    kinds = ("BACKGROUND_Google", "accordion", "ant")
    for kind in kinds:
        pictures(tmp_path / "101_ObjectCategories" / kind, (f"image_{n:04}.jpg" for n in range(3)))
        for number in range(3):
            write(tmp_path / f"Annotations/{kind}/annotation_{number:04}.mat", b"MATLAB")
    write(tmp_path / "show_annotation.m", "function show")
    assert counts(tmp_path) == {"all": each(3, *kinds)}


def test_ham10000(tmp_path):
    rows = [
        (
            f"HAM_{n // 2}",
            f"ISIC_{n:07}",
            ("nv", "mel")[n // 2 % 2],
            ("histo", "follow_up")[n % 2],
            40 + n // 4,
        )
        for n in range(8)
    ]
    pictures(tmp_path, (f"HAM10000_images_part_{1 + n // 4}/ISIC_{n:07}.jpg" for n in range(8)))
    lines(tmp_path / "HAM10000_metadata.csv", "lesion_id,image_id,dx,dx_type,age", *rows)
    lines(tmp_path / "hmnist_8_8_L.csv", "pixel0000,pixel0001,label", "172,182,2", "98,149,4")
    (part,) = opened(tmp_path).parts.values()
    assert part.labels.tolist() == [row[2] for row in rows]
    assert list(part.columns) == ["lesion_id", "dx_type", "age"]
    assert part.columns["lesion_id"].tolist() == [row[0] for row in rows]


def test_dogs_and_cats(tmp_path):
    pictures(tmp_path, (f"train/{pet}.{n}.jpg" for pet in ("cat", "dog") for n in range(4)))
    pictures(tmp_path, (f"test1/{n}.jpg" for n in range(4)))
    lines(tmp_path / "sampleSubmission.csv", "id,label", *(f"{n},0" for n in range(4)))
    pattern = advised(tmp_path, "label_pattern", "no labels")
    assert counts(tmp_path, label_pattern=pattern) == {"all": each(4, "cat", "dog")}


def test_imagenette(tmp_path):
    wnids, rows = ("n01440764", "n02102040"), []
    for split in ("train", "val"):
        for n in range(8):
            (name,) = pictures(tmp_path, [f"{split}/{wnids[n % 2]}/{split}{n}.JPEG"])
            rows.append((name, wnids[n % 2], wnids[n % 3 % 2], split == "val"))
    lines(tmp_path / "noisy_imagenette.csv", "path,noisy_labels_0,noisy_labels_50,is_valid", *rows)
    truth = {name: ("validation" if valid else "train", label) for name, label, _, valid in rows}
    assert answers(tmp_path) == truth
    noisy = answers(tmp_path, label_column="noisy_labels_50")
    assert [noisy[row[0]][1] for row in rows] == [row[2] for row in rows]


def test_traffic_signs_as_published(tmp_path):
    for sign in range(2):
        home = tmp_path / f"Final_Training/Images/{sign:05}"
        names = pictures(home, (f"00000_{n:05}.ppm" for n in range(4)))
        rows = ((name, 30, 5, sign) for name in names)
        lines(home / f"GT-{sign:05}.csv", "Filename;Width;Roi.X1;ClassId", *rows, separator=";")
    names = pictures(tmp_path / "Final_Test/Images", (f"{n:05}.ppm" for n in range(4)))
    rows = [(name, 30, 5, n % 2) for n, name in enumerate(names)]
    lines(
        tmp_path / "Final_Test/Images/GT-final_test.test.csv",
        "Filename;Width;Roi.X1",
        *(row[:3] for row in rows),
        separator=";",
    )
    lines(tmp_path / "GT-final_test.csv", "Filename;Width;Roi.X1;ClassId", *rows, separator=";")
    assert counts(tmp_path) == {"train": each(4, "0", "1"), "test": each(2, "0", "1")}


def test_traffic_signs_from_kaggle(tmp_path):
    for split, form in (
        ("Train", "Train/{}/{}.png"),
        ("Test", "Test/{}{}.png"),
        ("Meta", "Meta/{}{}.png"),
    ):
        rows = [(n % 2, *pictures(tmp_path, [form.format(n % 2, n)])) for n in range(4)]
        lines(tmp_path / f"{split}.csv", "ClassId,Path", *rows)
    ignore = advised(tmp_path, "ignore", r"Meta\.csv")
    assert counts(tmp_path, ignore=ignore) == {
        "train": each(2, "0", "1"),
        "test": each(2, "0", "1"),
    }


def test_fer2013(tmp_path):
    path = lines(tmp_path / "fer2013.csv", "emotion,pixels,Usage", (0, "70 " * 2304, "Training"))
    for source in (path, tmp_path):
        with pytest.raises(InputError, match=r"fer2013\.csv holds pixels.*\.npz") as caught:
            opened(source)
        assert "70 70" not in str(caught.value)


def test_medmnist(tmp_path):
    arrays = {f"{split}_images": noise(split, (4, 8, 8)) for split in ("train", "val", "test")}
    arrays |= {f"{split}_labels": np.arange(4)[:, None] % 2 for split in ("train", "val", "test")}
    np.savez(tmp_path / "pathmnist.npz", **arrays)
    assert counts(tmp_path) == dict.fromkeys(("train", "validation", "test"), each(2, "0", "1"))
    assert np.array_equal(opened(tmp_path).parts["test"].pictures[..., 0], arrays["test_images"])


def test_roboflow(tmp_path):
    for split in ("train", "valid"):
        names = pictures(tmp_path / split, (f"p{n}_jpg.rf.{split}.jpg" for n in range(8)))
        rows = ((name, *np.eye(4, dtype=int)[n % 4]) for n, name in enumerate(names))
        lines(
            tmp_path / split / "_classes.csv",
            "filename, Unlabeled, bus, car, train",
            *rows,
            separator=", ",
        )
    lines(tmp_path / "README.roboflow.txt", "This set was exported.")
    assert counts(tmp_path) == dict.fromkeys(
        ("train", "validation"), each(2, "bus", "car", "train")
    )
    lines(tmp_path / "valid/_classes.csv", "filename, bus, car", (names[0], 1, 1))
    with pytest.raises(InputError, match="line 2 marks both 'bus' and 'car'"):
        opened(tmp_path)


def test_label_studio(tmp_path):
    names = pictures(tmp_path / "images", (f"{n}.jpg" for n in range(4)))
    paths = [f"/data/upload/3/{n:08x}-{name}" for n, name in enumerate(names)]
    rows = [(1, "ab"[n % 2], 3 - n, path) for n, path in enumerate(paths)]
    export = lines(tmp_path / "export.csv", "annotator,choice,id,image", *rows)
    assert answers(tmp_path) == {f"images/{n}.jpg": ("all", "ab"[n % 2]) for n in range(4)}
    export.unlink()
    tasks = [
        {"id": n, "data": {"image": f"/data/{name}"}, "annotations": [{"result": []}]}
        for n, name in enumerate(names)
    ]
    write(tmp_path / "project-3.json", json.dumps(tasks))
    with pytest.raises(InputError, match=r"project-3\.json"):
        opened(tmp_path)


def test_cvat(tmp_path):
    names = pictures(tmp_path, (f"{job}/frame_{job}{n}.jpg" for job in "ab" for n in range(3)))
    tags = "".join(f'<image name="{name}"><tag label="cat"/></image>' for name in names)
    write(tmp_path / "annotations.xml", f"<annotations>{tags}</annotations>")
    assert advised(tmp_path, "ignore", "may hold labels or splits") == "annotations.xml"


def test_hub_image_folder(tmp_path):
    for split in ("train", "test"):
        names = pictures(tmp_path / "data" / split, (f"{n}.png" for n in range(4)))
        records = ({"file_name": name, "label": n % 2} for n, name in enumerate(names))
        lines(tmp_path / "data" / split / "metadata.jsonl", *map(json.dumps, records))
    assert counts(tmp_path) == dict.fromkeys(("train", "test"), each(2, "0", "1"))


def test_hub_shards(tmp_path):
    features = {"label": {"names": ["zebra", "ant"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for name in ("train-00000-of-00002", "train-00001-of-00002", "validation-00000", "test-00000"):
        images = [{"bytes": encoded(noise((name, n))), "path": None} for n in range(6)]
        labels = [-1 if "test" in name else n % 2 for n in range(6)]
        table = pyarrow.table(
            {"image": images, "label": labels, "site": list("aabbcc")}, metadata=metadata
        )
        pyarrow.parquet.write_table(table, write(tmp_path / f"data/{name}.parquet", b""), 4)
    assert counts(tmp_path) == {
        "train": each(6, "zebra", "ant"),
        "validation": each(3, "zebra", "ant"),
    }
    assert opened(tmp_path, group_column="site").parts["validation"].groups.tolist() == list(
        "aabbcc"
    )
    dataset = load(tmp_path)
    assert dataset.classes == ("zebra", "ant")
    expected = [noise(("validation-00000", n)) for n in range(6)]
    assert np.array_equal(dataset.splits["validation"].images(), expected)
