"""A run that is stopped and started again ends as an unbroken one does."""

import io
import json
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from PIL import Image
from stepping import simulated_devices
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_training import history, weights

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.devices.hardware import AXIS, Placement
from cifar_jax.errors import CifarJaxError
from cifar_jax.inference import saved_model
from cifar_jax.inference.classifier import Classifier
from cifar_jax.runs import lock
from cifar_jax.training import engine


@pytest.fixture(scope="module")
def config(tiny):
    """It overfits noisy labels, so its best epoch is early and it runs out of patience."""
    return tiny(
        data__label_noise=0.6,
        augment__flip="alternating",
        model__dropout=0.1,
        optimizer__learning_rate=0.03,
        train__epochs=30,
        train__patience=3,
        train__monitor="loss",
        train__checkpoint_seconds=0,
    )


@pytest.fixture(scope="module", autouse=True)
def two_dispatches_an_epoch():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(engine.DISPATCH_BYTES, False, 3 * 16 * 8 * 8 * 3)
        yield


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    run = cifar_jax.train(config, tmp_path_factory.mktemp("unbroken"))
    assert run.metrics["stopped_early"]
    assert run.metrics["epochs"] == run.metrics["best_epoch"] + 3
    return run


def train_until(config, folder, step, monkeypatch):
    train_steps = engine.Engine.train_steps

    def interrupted(self, state, block, span):
        if span.stop == step:
            signal.raise_signal(signal.SIGINT)
        return train_steps(self, state, block, span)

    with monkeypatch.context() as patch:
        patch.setattr(engine.Engine, "train_steps", interrupted)
        with pytest.raises(KeyboardInterrupt, match=f"saved at step {step}"):
            cifar_jax.train(config, folder)


def truncate(folder):
    for file in folder.rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:10])


def assert_same(run, unbroken):
    assert weights(run) == weights(unbroken)
    untimed = [[row | {"seconds": 0} for row in history(each)] for each in (run, unbroken)]
    assert untimed[0] == untimed[1]
    points = EventAccumulator(str(run.workdir / "tensorboard")).Reload().Scalars("train_loss")
    assert [point.step for point in points] == list(range(1, len(untimed[0]) + 1))


def test_the_best_and_the_two_latest_states_are_kept(unbroken):
    last, best = 6 * unbroken.metrics["epochs"], 6 * unbroken.metrics["best_epoch"]
    assert {best, last - 3, last} == {
        int(path.name) for path in (unbroken.workdir / "checkpoints").iterdir()
    }


def test_from_the_middle_of_the_last_epoch_of_patience(
    config, unbroken, tmp_path, monkeypatch, capsys
):
    step = 6 * unbroken.metrics["epochs"] - 3
    train_until(config, tmp_path, step, monkeypatch)
    assert_same(cifar_jax.train(config, tmp_path), unbroken)
    assert f"resuming from step {step} " in capsys.readouterr().err


def test_from_the_checkpoint_before_a_truncated_one(
    config, unbroken, tmp_path, monkeypatch, capsys
):
    train_until(config, tmp_path, 12, monkeypatch)
    truncate(tmp_path / "checkpoints/12")
    assert_same(cifar_jax.train(config, tmp_path), unbroken)
    said = capsys.readouterr().err
    assert "step 12 is damaged" in said and "resuming from step 9 " in said


def test_a_damaged_best_checkpoint_loses_nothing(config, unbroken, tmp_path, monkeypatch):
    train_until(config, tmp_path, 6 * unbroken.metrics["epochs"] - 3, monkeypatch)
    truncate(tmp_path / "checkpoints" / str(6 * unbroken.metrics["best_epoch"]))
    assert_same(cifar_jax.train(config, tmp_path), unbroken)


def test_a_kill_in_the_test_pass_or_the_report_resumes_there(
    config, unbroken, tmp_path, monkeypatch
):
    folder = shutil.copytree(unbroken.workdir, tmp_path / "moved")
    monkeypatch.delattr(engine.Engine, "train_steps")
    for unwritten in (["report.html"], ["report.html", "metrics.json", "predictions.csv"]):
        for name in unwritten:
            (folder / name).unlink()
        (folder / ".0123abcd.partial.json").write_text("{")
        again = cifar_jax.train(config, folder)
        assert again.metrics["test"] == unbroken.metrics["test"]
        assert (folder / "report.html").exists()
    assert_same(again, unbroken)
    assert not list(folder.glob(".*partial*"))


def test_a_run_folder_needs_no_links(unbroken):
    files = [path for path in unbroken.workdir.rglob("*") if not path.is_dir()]
    assert {(path.is_symlink(), path.stat().st_nlink) for path in files} == {(False, 1)}


def test_a_full_disk_names_the_path_and_loses_nothing(config, unbroken, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    train_until(config, tmp_path, 9, monkeypatch)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    train_steps = engine.Engine.train_steps

    def fill_the_disk(*arguments):  # small files still fit, and the weights do not
        result = train_steps(*arguments)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        return result

    with monkeypatch.context() as patch:
        patch.setattr(engine.Engine, "train_steps", fill_the_disk)
        patch.setattr(sys, "stderr", io.StringIO())  # pytest's own is a file
        try:
            with pytest.raises(CifarJaxError, match=r": File too large$") as failure:
                cifar_jax.train(config, tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.exit_status == 1 and str(tmp_path) in str(failure.value)
    assert_same(cifar_jax.train(config, tmp_path), unbroken)


def test_a_stopped_run_gives_its_best_model_so_far(
    config, unbroken, blobs, tmp_path, monkeypatch, capsys
):
    run, images = tmp_path / "run", blobs(5)[0]
    train_until(config, run, 6 * unbroken.metrics["epochs"] - 3, monkeypatch)
    mark = {"best_epoch": unbroken.metrics["best_epoch"], "planned_epochs": 30}
    expected = cifar_jax.load(unbroken).logits(images)  # its best epoch was past by then
    capsys.readouterr()

    bundle = cifar_jax.export(run, "bundle", tmp_path).files[0]
    assert "unfinished" in capsys.readouterr().err
    for place in (run, run / "model", bundle):
        np.testing.assert_array_equal(cifar_jax.load(place).logits(images), expected)
        assert (
            f"best model so far, from epoch {mark['best_epoch']} of 30" in capsys.readouterr().err
        )
    Image.fromarray(images[0]).save(tmp_path / "one.png")
    assert main(["predict", str(run), str(tmp_path / "one.png"), "--format=json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["unfinished"] == mark
    assert cifar_jax.evaluate(run)["accuracy"] == unbroken.metrics["validation"]["accuracy"]

    assert_same(cifar_jax.train(config, run), unbroken)
    assert model_files(run) == model_files(unbroken.workdir)


def model_files(run):
    return {path.name: path.read_bytes() for path in (run / "model").iterdir()}


def test_a_reader_follows_a_model_that_training_replaces(tiny_run, tmp_path, monkeypatch):
    model = cifar_jax.load(tiny_run).model
    first, second = (replace(model, unfinished=saved_model.Unfinished(n, 9)) for n in (1, 2))
    first.save(tmp_path)
    read = saved_model._read

    def overtaken(*arguments):
        monkeypatch.setattr(saved_model, "_read", read)
        second.save(tmp_path)
        return read(*arguments)

    monkeypatch.setattr(saved_model, "_read", overtaken)
    assert saved_model.SavedModel.load(tmp_path).unfinished.best_epoch == 2


@pytest.mark.parametrize("loss", ["folder", "weights.safetensors", "model.json"])
def test_a_lost_model_is_made_again_by_the_advised_command(
    loss, unbroken, tmp_path, monkeypatch, capsys
):
    run = shutil.copytree(unbroken.workdir, tmp_path / "my run")
    shutil.rmtree(run / "model") if loss == "folder" else (run / "model" / loss).write_text("[")
    assert main(["predict", str(run), "any.png"]) == 2
    advice = shlex.split(capsys.readouterr().err.split("`")[1])
    monkeypatch.delattr(engine.Engine, "train_steps")
    monkeypatch.delattr(Classifier, "split_logits")
    assert main(advice[1:]) == 0
    assert model_files(run) == model_files(unbroken.workdir)
    assert (run / "metrics.json").read_bytes() == (unbroken.workdir / "metrics.json").read_bytes()


def test_but_never_from_other_weights_than_were_scored(config, unbroken, tmp_path):
    run = shutil.copytree(unbroken.workdir, tmp_path / "run")
    for name in ("model", "checkpoints"):
        shutil.rmtree(run / name)
    with pytest.raises(CifarJaxError, match="no checkpoint holds its weights"):
        cifar_jax.train(config, run)
    assert not (run / "model").exists()


def test_resuming_removes_half_written_checkpoints_and_none_of_the_users_files(
    config, unbroken, tmp_path, monkeypatch
):
    train_until(config, tmp_path, 9, monkeypatch)
    names = ["checkpoints/kept/notes.txt", "model/notes.txt", "source/mine.py", ".my-draft.partial"]
    for name in [*names, "checkpoints/12/state/half"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    assert_same(cifar_jax.train(config, tmp_path), unbroken)
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * 4
    assert not (tmp_path / "checkpoints/12/state/half").exists()


def test_predict_reads_a_busy_run_and_cleans_nothing_up(unbroken, blobs, tmp_path):
    folder = shutil.copytree(unbroken.workdir, tmp_path / "busy")
    (folder / "checkpoints/99.orbax-checkpoint-tmp").mkdir()
    (folder / "model/.0123abcd.partial.json").touch()
    with lock.held(folder):
        before = sorted(folder.rglob("*"))
        assert len(cifar_jax.load(folder).predict(blobs(2)[0])) == 2
        assert sorted(folder.rglob("*")) == before


def test_other_hardware_resumes_and_says_so(config, unbroken, tmp_path, monkeypatch, capsys):
    four = Placement(Mesh(np.array(simulated_devices(4)), (AXIS,)), single_cores=False)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "place_training", lambda *_: four)
        patch.setattr(jax, "device_count", lambda: 4)
        train_until(config, tmp_path, 9, monkeypatch)
    resumed = cifar_jax.train(config, tmp_path)
    said = capsys.readouterr().err
    assert "device_count was 4 and is now 1" in said and "resuming from step 9 " in said
    assert "device_count was 4" in (tmp_path / "environment.json").read_text()
    losses = [float(history(run)[2]["val_loss"]) for run in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


@pytest.mark.slow
def test_random_kills_change_no_bit():
    words = [sys.executable, "-m", "benchmarks.faults", "--kills=8"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["kills"] == 8 and found["resumes"] >= 3
