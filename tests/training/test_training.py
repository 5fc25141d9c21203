"""Whole runs, through the Python API."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.objective import LOSSES, cross_entropy
from cifar_jax.training.engine import Engine
from cifar_jax.training.history import Epoch, History


def history(run):
    with (Path(run) / "history.csv").open() as file:
        return list(csv.DictReader(file))


def weights(run):
    return (Path(run) / "model/weights.safetensors").read_bytes()


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path


def test_the_run_folder(tiny_run):
    folder, metrics = tiny_run.workdir, tiny_run.metrics
    rows = history(folder)
    assert (
        ",".join(rows[0])
        == "epoch,train_loss,train_accuracy,val_loss,val_accuracy,learning_rate,seconds"
    )
    assert [row["epoch"] for row in rows] == ["1", "2", "3", "4"]
    assert (metrics["validation"]["count"], metrics["test"]["count"]) == (30, 33)
    assert (
        metrics["validation"]["accuracy_no_tta"]
        == max(float(row["val_accuracy"]) for row in rows)
        > 0.9
    )
    assert metrics["seconds"]["total"] > metrics["seconds"]["train"] + metrics["seconds"]["compile"]
    assert json.loads((folder / "data.json").read_text())["splits"]["train"]["count"] == 96
    with (folder / "predictions.csv").open() as file:
        predictions = list(csv.DictReader(file))
    assert [row["id"] for row in predictions] == list(map(str, range(33)))
    assert (
        np.mean([row["label"] == row["prediction"] for row in predictions])
        == metrics["test"]["accuracy"]
    )


def test_tensorboards_own_reader_loads_the_curves(tiny_run):
    points = EventAccumulator(str(tiny_run.workdir / "tensorboard")).Reload().Scalars("val_loss")
    assert [point.step for point in points] == [1, 2, 3, 4]
    assert [point.value for point in points] == pytest.approx(
        [float(row["val_loss"]) for row in history(tiny_run)]
    )


def test_the_test_split_has_no_effect_on_training(tiny, tiny_run, blobs_file, tmp_path):
    rng = np.random.default_rng(0)
    noise = {
        "x_test": rng.integers(0, 256, (50, 8, 8, 3), dtype=np.uint8),
        "y_test": rng.integers(0, 3, 50),
    }
    source = saved(tmp_path / "noise.npz", **dict(np.load(blobs_file)) | noise)
    run = cifar_jax.train(tiny(data__source=source, eval__tta="six"), tmp_path / "run")
    assert weights(run) == weights(tiny_run)
    for key in ("best_epoch", "temperature", "validation"):
        assert run.metrics[key] == tiny_run.metrics[key]
    assert run.metrics["test"]["accuracy"] < 0.6


def test_a_finished_run_does_no_work_even_when_moved(tiny, tiny_run, tmp_path, monkeypatch):
    shutil.copytree(tiny_run.workdir, tmp_path / "moved")
    monkeypatch.delattr(Engine, "train_steps")
    monkeypatch.chdir(tmp_path)
    config = cifar_jax.get_config("moved/config.json")
    config.train.checkpoint_seconds = 5
    assert cifar_jax.train(config, "moved").metrics == tiny_run.metrics


def test_a_folder_that_holds_something_else_is_refused(tiny, tiny_run, blobs_file, tmp_path):
    with pytest.raises(InputError, match=r"train\.epochs was 4 and is now 5"):
        cifar_jax.train(tiny(eval__tta="six", train__epochs=5), tiny_run)
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        cifar_jax.train(tiny(), tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "thesis.txt"]


def test_changed_data_is_a_new_run(tiny, blobs_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = dict(np.load(blobs_file))
    config = tiny(data__source=saved(tmp_path / "data.npz", **arrays))
    first = cifar_jax.train(config)
    arrays["y_val"][0] = 2
    saved(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match="the validation split changed"):
        cifar_jax.train(config, first)
    with pytest.raises(InputError, match="validation split has changed"):
        cifar_jax.evaluate(first)
    second = cifar_jax.train(config)
    assert first.workdir.parent == second.workdir.parent == Path("runs")
    assert first.workdir != second.workdir


def doubled(logits, targets):
    return 2 * cross_entropy(logits, targets)


def averaged(logits, targets):
    return cross_entropy(logits, targets).mean()


def test_an_edited_loss_is_a_new_run_and_its_shape_is_checked(
    tiny, tiny_run, tmp_path, monkeypatch
):
    monkeypatch.setitem(LOSSES, "cross_entropy", doubled)
    with pytest.raises(InputError, match="the loss's code changed"):
        cifar_jax.train(cifar_jax.get_config(tiny_run.workdir / "config.json"), tiny_run)
    monkeypatch.setitem(LOSSES, "cross_entropy", averaged)
    with pytest.raises(InputError, match="one number for each image"):
        cifar_jax.train(tiny(), tmp_path)


def test_training_again_replaces_the_report(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run.workdir, tmp_path / "run")
    (run / "metrics.json").unlink()
    (run / "report.html").write_text("an earlier figure")
    cifar_jax.train(cifar_jax.get_config(run / "config.json"), run)
    assert "an earlier figure" not in (run / "report.html").read_text("utf-8")


def test_predict_does_not_take_a_second_run_for_pictures(tiny_run, capsys):
    assert main(["predict", str(tiny_run.workdir), str(tiny_run.workdir)]) == 2
    assert "is a run, not a folder of pictures" in capsys.readouterr().err


def test_batch_norm_has_caught_up_after_twenty_steps(tiny, blobs, tmp_path):
    images, _ = blobs(64)
    labels = np.random.default_rng(0).integers(0, 3, 64)
    source = saved(
        tmp_path / "d.npz", x_train=images // 8, y_train=labels, x_val=images // 8, y_val=labels
    )
    config = tiny(
        data__source=source, train__batch_size=64, train__epochs=20, optimizer__learning_rate=3e-3
    )
    run = cifar_jax.train(config, tmp_path / "run")
    before, last = history(run)[
        -2:
    ]  # an epoch is one step, whose loss is that of the weights before it
    assert float(before["val_loss"]) == pytest.approx(float(last["train_loss"]), rel=0.02)
    assert run.metrics["validation"]["all_trained_on"]


@pytest.mark.parametrize(("images", "batch"), [(65, 64), (6, 128), (12, 4)])
def test_awkward_sizes_train_and_every_held_out_image_counts(
    images, batch, configured, blobs, tmp_path
):
    (x, y), (x_val, y_val) = blobs(images), blobs(10, seed=1)
    source = saved(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val)
    run = cifar_jax.train(
        configured(
            "mlp",
            data__source=source,
            data__val_fraction=0.1,
            train__batch_size=batch,
            train__epochs=1,
        ),
        tmp_path / "run",
    )
    assert (run.metrics["validation"]["count"], run.metrics["test"]) == (10, None)
    right = cifar_jax.load(run).logits(x_val).argmax(axis=1) == y_val
    assert run.metrics["validation"]["accuracy"] == right.mean()


def test_without_validation_the_last_convex_weights_are_the_model(configured, blobs_file, tmp_path):
    run = cifar_jax.train(
        configured("ioc", data__source=blobs_file, train__epochs=3, eval__test=False), tmp_path
    )
    assert [run.metrics[key] for key in ("best_epoch", "temperature", "validation", "test")] == [
        3,
        1,
        None,
        None,
    ]
    assert cifar_jax.load(run).model.weights["params/head/nonnegative_kernel"].min() >= 0
    with pytest.raises(InputError, match="no validation split"):
        cifar_jax.evaluate(run)
    later = cifar_jax.evaluate(run, split="test")
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["nll"] == later["nll"]


def test_divergence_keeps_the_best_model_so_far(tiny, tmp_path, monkeypatch):
    train_steps = Engine.train_steps

    def poisoned(self, state, block, span):
        if span.start >= 2 * self.plan.steps_per_epoch:
            state = state.replace(
                statistics={name: x * np.nan for name, x in state.statistics.items()}
            )
        return train_steps(self, state, block, span)

    monkeypatch.setattr(Engine, "train_steps", poisoned)
    with pytest.raises(
        CifarJaxError, match=r"diverged in epoch 3.*learning_rate=0\.001.*is saved"
    ) as caught:
        cifar_jax.train(tiny(), tmp_path)
    assert caught.value.exit_status == 1
    assert len(history(tmp_path)) == 2
    assert cifar_jax.evaluate(tmp_path)["accuracy"] == max(
        float(row["val_accuracy"]) for row in history(tmp_path)
    )


@pytest.mark.parametrize(("monitor", "best"), [("loss", 2), ("accuracy", 4)])
def test_the_best_epoch_and_patience(monitor, best):
    record = History()
    for loss, accuracy in [(0.9, 0.5), (0.5, 0.7), (0.7, 0.8), (0.6, 0.8), (0.8, 0.6)]:
        record = record.with_epoch(Epoch(0.0, 0.0, loss, accuracy, 0.1), monitor)
    assert record.best_epoch == best
    assert record.out_of_patience(5 - best) and not record.out_of_patience(6 - best)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fast", "fast96", "deep", "residual_cnn"])
def test_large_recipes_learn(recipe, configured, blobs, tmp_path):
    x, y = blobs(400, side=16)
    config = configured(
        recipe,
        data__source=saved(tmp_path / "d.npz", x_train=x, y_train=y),
        train__epochs=4,
        train__batch_size=32,
        augment__crop=0,
        augment__cutout=0,
        augment__sizes=(0.75, 1.0),
        eval__tta=False,
    )
    if recipe in ("deep", "residual_cnn"):
        config.train.epochs = 8
    assert cifar_jax.train(config, tmp_path / "run").metrics["test"]["accuracy"] > 0.8


@pytest.mark.slow
def test_quickstart_over_three_splits(configured, tmp_path):
    runs = [
        cifar_jax.train(configured("quickstart", data__split_seed=seed), tmp_path / str(seed))
        for seed in (0, 1, 2)
    ]
    assert np.mean([run.metrics["test"]["accuracy"] for run in runs]) >= 0.97


@pytest.mark.slow
def test_cnn_tuned_on_5000_real_images(configured, real_data, tmp_path):
    run = cifar_jax.train(configured("cnn_tuned", data__train_limit=5000), tmp_path)
    assert run.metrics["test"]["count"] == 10_000
    assert run.metrics["test"]["accuracy"] >= 0.69
