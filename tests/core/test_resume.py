"""A run that is stopped and started again ends as an unbroken one does."""

import signal

import filelock
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_training import history, weights

import cifar_jax
from cifar_jax.errors import InputError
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
    advance = engine.Engine.advance

    def interrupted(self, state, block, span):
        if span.stop == step:
            signal.raise_signal(signal.SIGINT)
        return advance(self, state, block, span)

    with monkeypatch.context() as patch:
        patch.setattr(engine.Engine, "advance", interrupted)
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


def test_a_second_trainer_is_refused(config, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another process"):
        cifar_jax.train(config, tmp_path)
