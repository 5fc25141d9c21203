"""What a release stored must always open. Never regenerate a `format_*` folder; add one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.data.loading import load_dataset
from cifar_jax.evaluation.held_out import find_split
from cifar_jax.reports.facts import read_metrics
from cifar_jax.runs.folder import Run


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "copy"))


@pytest.mark.parametrize("folder", ["run", "own_model"])
def test_a_stored_model_gives_the_same_logits(folder):
    logits = cifar_jax.load(folder).logits(np.load("stripes.npz")["x_test"])
    np.testing.assert_allclose(logits, np.load("logits.npz")[folder], atol=1e-4)


def test_a_stored_run_reports_and_resumes(capsys):
    stored = json.loads(Path("run/metrics.json").read_text())
    assert main(["report", "run"]) == 0
    assert f"{stored['test']['accuracy']:.2%}" in Path("run/report.html").read_text(
        encoding="utf-8"
    )

    Path("run/metrics.json").unlink()
    shutil.rmtree("run/model")
    resumed = cifar_jax.train(cifar_jax.get_config("run/config.json"), "run")
    assert "resuming from step 9" in capsys.readouterr().err
    assert resumed.metrics["test"]["nll"] == pytest.approx(stored["test"]["nll"], rel=1e-3)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("run/model/model.json", ["predict", "run", "stripes.npz"]),
        ("run/run.json", ["train", "--config=run/config.json", "--workdir=run"]),
        ("run/run.json", ["report", "run"]),
    ],
)
def test_a_newer_format_is_refused(file, words, capsys):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | {"format_version": 99}))
    assert main(words) == 2
    assert "has format 99" in capsys.readouterr().err


def test_a_stored_run_is_compared_and_graded():
    assert main(["compare", "run"]) == 0
    assert main(["grade", "run", "--config.grade.min_depth=1"]) == 0


@pytest.fixture
def with_copies(tmp_path, monkeypatch):
    """Format 1 missed the mirrored copies among these pictures, so today's rules cut otherwise."""
    stored = Path(__file__).with_name("format_1_folders")
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "folders"))
    recorded = json.loads(Path("run/data.json").read_text())["splits"]
    today = load_dataset(cifar_jax.get_config("run/config.json").data).splits
    assert today["test"].fingerprint != recorded["test"]["fingerprint"]
    return recorded


@pytest.mark.parametrize("name", ["train", "validation", "test"])
@pytest.mark.parametrize("moved", [False, True])
def test_a_stored_run_keeps_its_splits_where_todays_rules_cut_others(with_copies, name, moved):
    source = str(Path("pictures").rename("moved")) if moved else None
    _, split = find_split(Run.open("run"), cifar_jax.load("run").model, name, source)
    assert split.fingerprint == with_copies[name]["fingerprint"]
    scores = cifar_jax.evaluate("run", source, name)
    assert scores["count"] + scores.get("left_out_as_trained_on", 0) == with_copies[name]["count"]
    if name == "validation":
        stored = json.loads(Path("run/metrics.json").read_text())[name]
        assert scores.get("with_seen", scores)["accuracy"] == stored["accuracy"]


def test_such_a_run_resumes_on_its_own_splits(with_copies, capsys):
    weights = cifar_jax.load("run").model.weights
    Path("run/metrics.json").unlink()
    shutil.rmtree("run/model")
    cifar_jax.train(cifar_jax.get_config("run/config.json"), "run")
    assert "resuming from step 10" in capsys.readouterr().err
    assert json.loads(Path("run/data.json").read_text())["splits"] == with_copies
    np.testing.assert_equal(cifar_jax.load("run").model.weights, weights)


def test_a_stored_figure_is_never_shown_without_its_caveat(with_copies, capsys):
    advice, stored = "cifar-jax evaluate RUN --split=test", Path("run/metrics.json").read_bytes()
    for command in (
        "train --config=run/config.json --workdir=run",
        "compare run --output=page.html",
        "compare run --format=json",
        "grade run --config.grade.min_depth=1 --format=json",
    ):
        assert main(command.split()) == 0
        assert capsys.readouterr().out.count(advice) == 1
    cifar_jax.export("run", "bundle", "bundle.zip")
    shutil.unpack_archive("bundle.zip", "bundle")
    for page in ("page.html", "run/report.html", "bundle/MODEL_CARD.md"):
        assert "without regard to groups" in Path(page).read_text("utf-8")
    assert len(read_metrics(Run(Path("bundle"))).caveats) == 1
    assert Path("run/metrics.json").read_bytes() == stored


def test_a_run_of_format_2_opens_scores_and_resumes(tmp_path, monkeypatch, capsys):
    shutil.copytree(
        Path(__file__).with_name("format_1_folders") / "pictures", tmp_path / "pictures"
    )
    shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    stored = json.loads(Path("run/metrics.json").read_text())["test"]
    assert cifar_jax.evaluate("run", split="test")["nll"] == pytest.approx(stored["nll"], rel=1e-3)
    assert cifar_jax.evaluate("run", "pictures", "all")["left_out_as_trained_on"] >= 44

    weights = cifar_jax.load("run").model.weights
    Path("run/metrics.json").unlink()
    shutil.rmtree("run/model")
    cifar_jax.train(cifar_jax.get_config("run/config.json"), "run")
    assert "resuming from step 10" in capsys.readouterr().err
    np.testing.assert_equal(cifar_jax.load("run").model.weights, weights)


def test_a_stored_figure_on_a_published_set_needs_no_caveat():
    config = json.loads(Path("run/config.json").read_text())
    config["data"]["source"] = "cifar10"
    Path("run/config.json").write_text(json.dumps(config))
    assert read_metrics(Run.open("run")).caveats == ()


@pytest.mark.parametrize("content", ["[]", "{}", '{"test": {"count": 3}}'])
def test_damaged_metrics_are_named(content):
    Path("run/metrics.json").write_text(content)
    with pytest.raises(cifar_jax.InputError, match=r"cannot read .*metrics\.json"):
        read_metrics(Run.open("run"))
