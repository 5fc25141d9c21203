"""The result of a step does not depend on how the batch is divided."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from stepping import (
    as_batch,
    first_state,
    make_task,
    mapped_step,
    one_device_step,
    simulated_devices,
)
from user_networks import Plain

from cifar_jax.config import checked
from cifar_jax.data.dataset import Split
from cifar_jax.data.pipeline import resident_fetcher
from cifar_jax.devices import hardware
from cifar_jax.devices.hardware import AXIS, place

OURS = {
    "model__name": "resnet",
    "model__args": {"widths": (16,), "blocks": (1,)},
    "model__dropout": 0.3,
}
USERS = {"model__name": Plain, "model__args": {}, "model__dropout": 0.0}


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(OURS, id="ours"),
        pytest.param(USERS, id="a user's", marks=pytest.mark.slow),
        pytest.param(OURS | {"train__accumulate": 2}, id="in pieces", marks=pytest.mark.slow),
    ],
)
def test_one_step_on_one_device_on_four_and_under_pmap(model, configured, blobs):
    config = configured(
        "residual_cnn",
        optimizer__name="sgd",
        optimizer__learning_rate=0.5,
        train__batch_size=8,
        augment__mixup=1.0,
        **model,
    )
    images, labels = blobs(8)
    task, _ = make_task(config, images, 3, 8)
    state, batch = first_state(task, images), as_batch(images, labels)

    one = mapped_step(task, 1)(state, batch)
    four = mapped_step(task, 4)(state, batch)
    divided = jax.tree.map(lambda x: x.reshape(4, 2, *x.shape[1:]), batch)
    pmapped = jax.pmap(one_device_step(task), AXIS, in_axes=(None, 0), devices=simulated_devices(4))
    last_of_four = jax.tree.map(lambda x: np.asarray(x)[-1], pmapped(state, divided))

    moved = jax.tree.map(
        lambda new, old: np.abs(new - old).max(), jax.device_get(one[0].params), state.params
    )
    assert max(jax.tree.leaves(moved)) > 0.01
    for other in (four, last_of_four):
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5, rtol=1e-5), one, other
        )


@pytest.mark.parametrize("unrolled", [False, True])
def test_accumulated_pieces_give_the_whole_batchs_step(unrolled, configured, blobs):
    images, labels = blobs(24)
    results = []
    for pieces in (1, 3):
        config = configured(
            "mlp", augment__mixup=1.0, train__batch_size=24, train__accumulate=pieces
        )
        task = dataclasses.replace(make_task(config, images, 3, 24)[0], avoid_loops=unrolled)
        results.append(mapped_step(task)(first_state(task, images), as_batch(images, labels)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), *results)


def test_pieces_need_a_fraction_of_the_memory(configured, blobs):
    images, labels = blobs(64, side=32)

    def scratch_bytes(pieces):
        config = configured(
            "cnn", model__args={"widths": (32,)}, train__batch_size=64, train__accumulate=pieces
        )
        task, _ = make_task(config, images, 3, 64)
        step = mapped_step(task).lower(first_state(task, images), as_batch(images, labels))
        return step.compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(8) < scratch_bytes(1) / 3


@pytest.mark.parametrize(
    ("cores", "batch", "flops", "lanes"),
    [
        (2, 128, 1e8, 2),
        (6, 128, 1e8, 4),
        (64, 128, 1e9, 16),
        (2, 64, 4e5, 1),
        (2, 127, 1e8, 1),
        (8, 1, 1e9, 1),
    ],
)
def test_lanes_divide_the_batch_and_have_enough_to_do(cores, batch, flops, lanes, monkeypatch):
    monkeypatch.setattr(hardware, "cores", lambda: cores)
    assert place(batch, flops).count == lanes
    assert jax.device_count() == 1


def test_data_kept_on_the_devices_gives_the_same_batches(blobs):
    images, labels = blobs(40)
    rows = np.arange(40)[::-1][:32]
    split = Split(images, rows, labels[rows], rows, rows[:, None])
    positions = np.random.default_rng(0).permutation(32).reshape(2, 16)
    np.testing.assert_array_equal(
        resident_fetcher(split, place(16, 1e9))(positions), images[rows[positions]]
    )


@pytest.mark.slow
def test_a_whole_run_on_four_devices(tiny, command, tmp_path):
    config = checked(
        tiny(
            optimizer__name="sgd",
            augment__crop=1,
            augment__cutmix=1.0,
            train__epochs=2,
            train__precision="float32",
        )
    )
    (tmp_path / "config.json").write_text(config.to_json())
    for count in (1, 4):
        flags = f"--xla_force_host_platform_device_count={count}"
        done = command(
            "train", "--config=config.json", f"--workdir={count}", cwd=tmp_path, XLA_FLAGS=flags
        )
        assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "4/environment.json").read_text())["device_count"] == 4
    one, four = (load_file(tmp_path / f"{count}/model/weights.safetensors") for count in (1, 4))
    for path, weights in one.items():
        np.testing.assert_allclose(four[path], weights, atol=1e-4)
    scored = json.loads(command("evaluate", "4", "--format=json", cwd=tmp_path).stdout)
    assert scored["count"] == 30
    assert scored["nll"] == pytest.approx(
        json.loads((tmp_path / "4/metrics.json").read_text())["validation"]["nll"], abs=1e-4
    )
