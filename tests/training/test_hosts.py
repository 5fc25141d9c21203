"""Real processes that train as one, over loopback."""

import json
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file
from test_training import history, weights

import cifar_jax
from cifar_jax.cli import main

pytestmark = pytest.mark.slow
BOUND_SECONDS = 120


@pytest.fixture
def hosts(tmp_path):
    """hosts(config, "a") starts two. Each has a folder of its own, as if on a disk of its own."""
    started = []

    def start(config, workdir, *second_host_only):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (tmp_path / "config.json").write_text(config.to_json())
        for index in (0, 1):
            (tmp_path / f"host{index}").mkdir(exist_ok=True)
            words = [sys.executable, "-m", "cifar_jax", "train", "--config=../config.json"]
            words += [f"--workdir={workdir}", "--format=json", f"--coordinator=127.0.0.1:{port}"]
            words += ["--processes=2", f"--process-id={index}", *second_host_only * index]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen(words, cwd=tmp_path / f"host{index}", **pipes))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ended(processes, status=0):
    outputs = [process.communicate(timeout=BOUND_SECONDS) for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs


def wait_for_a_new_checkpoint(folder, processes):
    def steps():
        return {path.parent.name for path in folder.glob("checkpoints/*[0-9]/commit_success.txt")}

    before = steps()
    while not steps() - before:
        assert processes[0].poll() is None, processes[0].communicate()
        time.sleep(0.01)


def test_one_sgd_step_agrees_with_one_device(tiny, hosts, tmp_path):
    config = tiny(
        optimizer__name="sgd",
        optimizer__learning_rate=0.5,
        model__dropout=0.2,
        augment__crop=1,
        augment__mixup=1.0,
        train__epochs=1,
        train__batch_size=96,
        train__precision="float32",
    )
    (result, _), (silence, _) = ended(hosts(config, "run"))
    alone = cifar_jax.train(config, tmp_path / "alone")

    folder = tmp_path / "host0/run"
    assert not silence and not any((tmp_path / "host1").iterdir())
    assert json.loads((folder / "environment.json").read_text())["device_count"] == 2
    assert json.loads(result)["test"]["nll"] == pytest.approx(alone.metrics["test"]["nll"], 1e-3)
    one, two = (load_file(run / "model/weights.safetensors") for run in (alone.workdir, folder))
    for path, array in one.items():
        np.testing.assert_allclose(two[path], array, atol=1e-5)
    for column in ("train_loss", "train_accuracy", "val_loss", "val_accuracy"):
        ours, theirs = (float(history(run)[0][column]) for run in (alone, folder))
        assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_run_outlives_a_signal_and_the_loss_of_either_host(configured, hosts, tmp_path):
    config = configured(
        "quickstart",
        data__train_limit=512,
        train__batch_size=128,
        train__epochs=24,
        train__checkpoint_seconds=0,
    )
    ended(hosts(config, "unbroken"))
    folder = tmp_path / "host0/run"

    pair = hosts(config, "run")
    wait_for_a_new_checkpoint(folder, pair)
    pair[1].send_signal(signal.SIGTERM)
    assert all("stopped and saved" in said for _, said in ended(pair, 130))

    for victim in (1, 0):
        pair = hosts(config, "run")
        wait_for_a_new_checkpoint(folder, pair)
        pair[victim].kill()
        _, said = pair[1 - victim].communicate(timeout=BOUND_SECONDS)
        assert pair[1 - victim].returncode
        assert "another host has stopped" in said or "another task died" in said, said

    (result, said), _ = ended(hosts(config, "run"))
    assert "resuming from step" in said
    assert weights(folder) == weights(tmp_path / "host0/unbroken")
    alone = cifar_jax.train(config, tmp_path / "alone").metrics["test"]["accuracy"]
    assert alone > 0.9 and json.loads(result)["test"]["accuracy"] == pytest.approx(alone, abs=0.012)


@pytest.mark.parametrize(
    ("batch_size", "second_host", "cause"),
    [
        (15, (), "do not divide among 2 devices"),
        (16, ("--config.seed=1",), "the hosts differ"),
        (16, ("--config.data.source=absent",), "absent"),
    ],
)
def test_a_refusal_reaches_every_host(batch_size, second_host, cause, tiny, hosts):
    for _, said in ended(hosts(tiny(train__batch_size=batch_size), "run", *second_host), 2):
        assert cause in said.splitlines()[-1] and "Traceback" not in said


def test_half_of_the_flags_are_refused(capsys):
    assert main(["train", "--config=quickstart", "--processes=2"]) == 2
    assert "--coordinator=HOST:PORT" in capsys.readouterr().err
