"""Ctrl-C at awkward moments, output that cannot be written, and files that cannot be read."""

import csv
import errno
import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.files import csv_text
from cifar_jax.training.checkpoints import _cause

# The program, with Ctrl-C pressed at a chosen moment of a stand-in command.
PROGRAM = """
import atexit, signal, sys
from cifar_jax import cli
signal.signal(signal.SIGINT, signal.default_int_handler)
def press(*_): signal.raise_signal(signal.SIGINT)
class Finalised: __del__ = press
def work(_):
    try: {moment}
    except KeyboardInterrupt: print("cleaned up"); {afterwards}
cli._dispatch = work
sys.exit(cli.main())
"""


@pytest.mark.parametrize(
    ("moment", "afterwards", "printed"),
    [
        ("press()", "raise", "cleaned up\n"),
        ("press()", "raise RuntimeError", "cleaned up\n"),
        ("import extension", "raise", ""),
        ("Finalised(); print('went on')", "raise", ""),
        ("atexit.register(press)", "raise", ""),
    ],
)
def test_ctrl_c_gives_130_and_one_line(moment, afterwards, printed, tmp_path):
    (tmp_path / "extension.py").write_text("import __main__; __main__.press()")
    words = [sys.executable, "-c", PROGRAM.format(moment=moment, afterwards=afterwards)]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, printed, "interrupted\n")


def test_in_python_ctrl_c_waits_for_the_import_to_end(monkeypatch):
    ended = []

    def importing(_):
        signal.raise_signal(signal.SIGINT)
        ended.append(True)
        return sys.modules["cifar_jax.errors"]

    monkeypatch.setattr("importlib.import_module", importing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cifar_jax.__getattr__("InputError")
    finally:
        signal.signal(signal.SIGINT, before)
    assert ended


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_gets_one_line(unbuffered, tiny_run, tmp_path):
    words = [sys.executable, "-m", "cifar_jax", "compare", tiny_run.workdir]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            words, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path, env=environment
        )
    assert done.returncode == 1
    assert done.stderr == "error: cannot write to standard output: No space left on device\n"


def test_a_full_disk_is_named_at_a_checkpoint():
    assert _cause(OSError(errno.ENOSPC, "", "[a]/b")) == os.strerror(errno.ENOSPC)


def test_any_name_survives_csv():
    rows = [["a\rb", "c\nd"], ["e\r\n", 'f"g,']]
    assert list(csv.reader(io.StringIO(csv_text("xy", rows), newline=""))) == [["x", "y"], *rows]


def test_unreadable_files_get_rows_and_the_others_their_classes(
    tiny_run, blobs, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    images = blobs(2)[0]
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"folder/{2 * number}.png")
    for name in ("bad.png", "folder/1.png", "cut.zip"):
        Path(name).write_text("not what it seems")
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("empty.jpg", "")
        archive.write("folder/2.png", "good.png")
    first, second = (each.label for each in cifar_jax.load(tiny_run).predict(images))
    expected = {
        "bad.png": "unreadable",
        "cut.zip": "unreadable",
        "folder/0.png": first,
        "folder/1.png": "unreadable",
        "folder/2.png": second,
        "photos.zip/empty.jpg": "unreadable",
        "photos.zip/good.png": second,
    }

    def output(style):
        paths = ["bad.png", "cut.zip", "folder", "photos.zip"]
        assert (
            main(["predict", str(tiny_run.workdir), *paths, "--top-k=2", f"--format={style}"]) == 1
        )
        out, err = capsys.readouterr()
        assert err.startswith("error: 4 files could not be read")
        return out

    lines = [line.split() for line in output("text").splitlines()]
    assert [(words[0], words[2]) for words in lines] == list(expected.items())
    for rows in (json.loads(output("json")), list(csv.DictReader(io.StringIO(output("csv"))))):
        assert [(row["path"], row["prediction"]) for row in rows] == list(expected.items())
        assert rows[5]["error"] == "the file is empty" and not rows[5]["confidence"]
        assert rows[6]["prediction_2"] and not rows[6].get("error")
