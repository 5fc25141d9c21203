import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from data_samples import encoded, fingerprints, labels_of, load, noise, plant, write

from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.images.pictures import read_pictures
from cifar_jax.data.sources import archives
from cifar_jax.data.sources.opening import source_root
from cifar_jax.errors import InputError


def packed(tmp_path, kind, top=False):
    home = tmp_path if top else tmp_path / "set"
    return shutil.make_archive(str(tmp_path / "packed"), kind, home, "set" if top else ".")


def tar_with(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, kind, target in members:
            info, content = tarfile.TarInfo(name), encoded(noise(name))
            info.type, info.linkname = kind, target
            info.size = len(content) * info.isfile()
            archive.addfile(info, io.BytesIO(content))
    return path


def names_read(*paths, batch_size=4):
    return [
        name
        for names, _ in read_pictures(paths, ImageFormat((8, 8, 3), "crop"), batch_size)
        for name in names
    ]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("top", [False, True])
def test_an_archive_is_the_same_as_its_folder(tmp_path, kind, top):
    folder = load(plant(tmp_path / "set", "a", "bé", "__MACOSX/a"))
    archive = load(packed(tmp_path, kind, top))
    assert fingerprints(archive) == fingerprints(folder)
    assert labels_of(archive) == labels_of(folder)


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"], ids=["windows", "mac"])
def test_a_zip_whose_names_have_no_utf8_mark(tmp_path, encoding):
    name = "café".encode(encoding)
    stand_in = "x" * len(name)  # zipfile itself would mark the name
    plant(tmp_path / "set", stand_in, "tea")
    path = Path(packed(tmp_path, "zip"))
    path.write_bytes(path.read_bytes().replace(stand_in.encode() + b"/", name + b"/"))
    assert load(path).classes == ("café", "tea")


def test_a_list_beside_the_top_folder_is_read(tmp_path):
    plant(tmp_path / "set", "photos/a", "photos/b")
    write(tmp_path / "set/test.txt", "photos/a/1.png\nphotos/b/2.png\n")
    path = packed(tmp_path, "zip")
    assert labels_of(load(path), "test") == {"a/1.png": "a", "b/2.png": "b"}
    assert (source_root(path) / "a/1.png").is_file()


def test_no_member_is_written_outside_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (outside := tmp_path / "outside").mkdir()
    with pytest.raises(InputError, match="points outside"):
        load(tar_with(tmp_path / "up.tar", ("../../../../../outside/1.png", tarfile.REGTYPE, "")))
    folder = archives.unpacked(
        tar_with(
            tmp_path / "links.tar",
            ("door", tarfile.SYMTYPE, str(outside)),
            ("door/1.png", tarfile.REGTYPE, ""),
            ("again.png", tarfile.LNKTYPE, "door/1.png"),
            (f"{outside}/2.png", tarfile.REGTYPE, ""),
        )
    )
    assert not list(outside.iterdir()) and not any(path.is_symlink() for path in folder.rglob("*"))
    assert (folder / "again.png").read_bytes() == encoded(noise("door/1.png"))


def test_a_table_in_an_archive_cannot_name_a_file_outside(tmp_path):
    private = write(tmp_path / "private.png", encoded(noise(0)))
    rows = [f"{number}.png,{number % 2}" for number in range(10)]
    write(
        plant(tmp_path / "set", "") / "labels.csv", "\n".join(["file,label", *rows, f"{private},1"])
    )
    assert [item["path"] for item in load(packed(tmp_path, "zip")).facts["skipped"]] == [
        str(private)
    ]


def test_an_archive_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1000)
    with zipfile.ZipFile(tmp_path / "zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", bytes(1_000_000))
    with pytest.raises(InputError, match="past the limits"):
        load(tmp_path / "zeros.zip")


@pytest.mark.parametrize(("kind", "keep"), [("zip", 900), ("gztar", 900), ("tar", 512 * 12)])
def test_a_cut_archive_is_an_error_and_not_a_smaller_set(tmp_path, kind, keep):
    plant(tmp_path / "set", "a", "b")
    with open(path := packed(tmp_path, kind), "r+b") as file:  # noqa: PTH123
        file.truncate(keep)
    with pytest.raises(InputError, match="cannot read the archive"):
        load(path)


def test_predict_reads_files_folders_and_archives_in_order(tmp_path, capsys):
    root = plant(tmp_path / "set", "b", "a/deep", ".hidden", count=2)
    write(root / "a/bad.png", b"")
    write(root / "notes.txt", "not a picture")
    archive = packed(tmp_path, "zip")
    names = ["a/deep/0.png", "a/deep/1.png", "b/0.png", "b/1.png"]
    batches = list(
        read_pictures([root / "b/1.png", root, archive], ImageFormat((8, 8, 3), "crop"), 4)
    )
    assert [len(images) for _, images in batches] == [4, 4, 1]
    assert [name for batch, _ in batches for name in batch] == [
        f"{root}/b/1.png",
        *(f"{home}/{name}" for home in (root, archive) for name in names),
    ]
    pixels = np.concatenate([images for _, images in batches])
    assert np.array_equal(pixels, [noise(name) for name in ["b/1.png", *names, *names]])
    assert capsys.readouterr().err.count("bad.png: the file is empty") == 2


def test_predict_refuses_what_gives_no_picture(tmp_path):
    with pytest.raises(InputError, match="holds no pictures"):
        names_read(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        names_read(tmp_path / "bad.png")
    with pytest.raises(InputError, match=r"cannot read .*bad\.png"):
        names_read(write(tmp_path / "bad.png", "text"))
    with pytest.raises(InputError, match=r"no picture .* could be read"):
        names_read(tmp_path)
