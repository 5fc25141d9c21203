"""No command replaces or deletes a file that it did not write, and it refuses before the work."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.runs.folder import Run
from cifar_jax.runs.identity import Fingerprints, Identity, claimed


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tiny_run):
    return shutil.copytree(tiny_run.workdir, Path("run"))


@pytest.fixture
def commands(run, blobs_file):
    """Each command that has an output, and that output's suffix."""
    return {
        "inspect": (["inspect", str(blobs_file)], ".png"),
        "compare": (["compare", "run"], ".html"),
        "explain": (["explain", "run"], ".png"),
        "export": (["export", "run", "--format=bundle"], ".zip"),
    }


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.json", '{"format_version": 1, "inputs": {"images": "photos/"}}'),
        ("run.json", "[1, 2]"),
        ("run.json", "not JSON"),
        ("sweep.json", '{"trials": {"first": {"rate": 0.1}}}'),
        ("sweep.json", '{"trials": {}}'),
        ("config.json", "{}"),
        (".lock", "mine"),
        (".holder", "mine"),
    ],
)
def test_someone_elses_folder_is_refused_before_the_data_is_read(command, name, text, capsys):
    Path("mine").mkdir()
    Path("mine", name).write_text(text)
    before = contents()
    assert main([command, "--config=cnn", "--config.data.source=absent/", "--workdir=mine"]) == 2
    assert f"holds other files, such as {name}" in capsys.readouterr().err
    assert contents() == before


def test_a_mended_run_removes_only_the_source_that_it_wrote_itself():
    run, inputs = Run(Path("run")), Fingerprints(classes="0")
    abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # SHA-256 of "abc"
    with claimed(run, Identity({}, inputs, {"old.py": abc, "edited.py": abc})):
        run.source.mkdir()
        for name, text in {"old.py": "abc", "edited.py": "abcd", "mine.py": "abc"}.items():
            (run.source / name).write_text(text)
    with claimed(run, Identity({}, inputs)):
        assert {path.name for path in run.source.iterdir()} == {"edited.py", "mine.py"}


@pytest.mark.parametrize("command", ["inspect", "compare", "explain", "export"])
def test_a_file_is_replaced_only_with_overwrite(command, commands, capsys):
    words, suffix = commands[command]
    (mine := Path(f"mine{suffix}")).write_text("mine")
    before = contents()
    assert main([*words, f"--output={mine}"]) == 2
    said = capsys.readouterr().err
    assert said == f"error: {mine} exists already; give another --output, or --overwrite\n"
    assert contents() == before
    assert main([*words, f"--output={mine}", "--overwrite"]) == 0
    assert mine.stat().st_size > 1000


def test_python_follows_the_same_rule(tiny):
    Path("mine.png").write_text("mine")
    with pytest.raises(cifar_jax.InputError, match="exists already"):
        cifar_jax.inspect(tiny(), "mine.png")


@pytest.mark.parametrize(
    "output",
    ["run/report.html", "link/report.html", "run/analysis/a.html", "sweep/comparison.html"],
)
def test_records_are_never_an_output_even_before_they_exist(output, run, capsys):
    Path("link").symlink_to("run")
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text('{"trials": {"cnn-0123abcd": {}}}')
    assert main(["compare", "run", f"--output={output}", "--overwrite"]) == 2
    assert "a run's own files" in capsys.readouterr().err


def test_a_default_output_is_written_again_only_while_it_is_ours(run, capsys):
    def page():
        assert main(["compare", "run", "--format=json"]) == 0
        return Path(json.loads(capsys.readouterr().out)["page"])

    first = page()
    assert page() == first
    first.write_text("my notes")
    assert page() == page() == first.with_stem(f"{first.stem}-2")
    assert first.read_text() == "my notes"


@pytest.fixture
def read_only(run, monkeypatch):
    """Permissions do not bind root, so the system's answers are stood in for."""

    def is_in_run(path):
        return Path(path).resolve().is_relative_to(run.resolve())

    def refusing(method):
        def call(path, *arguments, **options):
            if is_in_run(path):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return method(path, *arguments, **options)

        return call

    for name in ("mkdir", "unlink", "replace"):
        monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))
    monkeypatch.setattr(os, "access", lambda path, *_, **__: not is_in_run(path))


@pytest.mark.parametrize(
    ("words", "picture"),
    [
        (["audit", "run", "--split=validation"], None),
        (["explain", "run", "--output=why.png"], "why.png"),
        (["explain", "run"], "runs/explain/run.png"),
    ],
)
def test_a_read_only_run_still_gives_its_result(words, picture, read_only, capsys):
    before = contents("run")
    assert main([*words, "--format=json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) and "was not updated: Read-only file system" in err
    assert contents("run") == before
    if picture:
        Image.open(picture).verify()
