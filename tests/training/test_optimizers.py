import dataclasses

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stepping import as_batch, first_state, make_task, mapped_step, planned

from cifar_jax.models.tracing.kernels import Kernel
from cifar_jax.objective import Objective
from cifar_jax.training.optimizers import keep_nonnegative, make_optimizer, peak_rate, rate_schedule

SHAPE = (32, 32, 3)
RECORD = {"train__batch_size": 1536, "train__epochs": 9}


def run_optimizer(config, plan, params, gradients):
    kernels = {
        f"{layer}/kernel": Kernel((), tuple(range(rank - 1)), (rank - 1,))
        for layer in params
        if (rank := np.ndim(params[layer].get("kernel"))) > 1
    }
    optimizer = make_optimizer(config, plan, kernels)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for gradient in gradients:
        updates, state = update(gradient, state, params)
        params = optax.apply_updates(params, updates)
    return params


def test_fast94_follows_the_records_update_rules(configured):
    """The record's rules in NumPy, in its own terms: a summed loss, and filters as rows."""
    config = configured("fast94", **RECORD)
    config, plan = planned(config, 50_000, SHAPE)
    rng = np.random.default_rng(0)

    def tree(scale):
        shapes = {
            "conv1": ("kernel", (3, 3, 4, 6)),
            "norm1": ("bias", (6,)),
            "head": ("kernel", (6, 3)),
            "whitening": ("bias", (4,)),
        }
        return {
            name: {leaf: scale * rng.standard_normal(shape, np.float32)}
            for name, (leaf, shape) in shapes.items()
        }

    params, gradients = tree(1), [tree(1e-3) for _ in range(10)]
    ours = run_optimizer(config, plan, params, gradients)

    decay, falls = 1.0418e-6 * 1536, [1 - 0.95 * step / 268 for step in range(10)]
    for name, leaf, rate, steps in [
        ("norm1", "bias", 0.0573, 10),
        ("head", "kernel", 0.5415, 10),
        ("whitening", "bias", 0.0573, 7),
    ]:
        weights, velocity = params[name][leaf], 0
        for fall, gradient in zip(falls[:steps], gradients, strict=False):
            summed = 1536 * gradient[name][leaf] + decay / rate * weights
            velocity = 0.825 * velocity + summed
            weights = weights - rate * fall * (summed + 0.825 * velocity)
        np.testing.assert_allclose(
            ours[name][leaf], weights, rtol=0, atol=3e-3 * np.abs(weights).max()
        )

    weights, velocity = params["conv1"]["kernel"].reshape(-1, 6).T, 0
    for step, (fall, gradient) in enumerate(zip(falls, gradients, strict=True), 1):
        gradient = gradient["conv1"]["kernel"].reshape(-1, 6).T
        velocity = 0.655 * velocity + gradient
        x = gradient + 0.655 * velocity
        x = x / np.linalg.norm(x)
        for _ in range(3):
            gram = x @ x.T
            x = 3.4576 * x + (-4.7391 * gram + 2.0843 * gram @ gram) @ x
        if step % 2 == 0:
            weights = weights * 6**0.5 / np.linalg.norm(weights)
        weights = (weights - 0.2255 * fall * x) * (1 - 0.2255 * fall * decay)
    np.testing.assert_allclose(ours["conv1"]["kernel"].reshape(-1, 6).T, weights, atol=2e-3)


def test_clipping_and_freezing(configured):
    config = configured(
        "mlp", optimizer__clip_norm=1.0, optimizer__learning_rate=1.0, model__freeze="^body"
    )
    params = {
        "body": {"kernel": np.ones(2, np.float32)},
        "head": {"kernel": np.zeros(2, np.float32)},
    }
    gradient = {
        "body": {"kernel": np.zeros(2, np.float32)},
        "head": {"kernel": np.float32([30, 40])},
    }
    new = run_optimizer(*planned(config, 100, SHAPE), params, [gradient])
    np.testing.assert_allclose(new["head"]["kernel"], [-0.6, -0.8], rtol=1e-6)
    np.testing.assert_array_equal(new["body"]["kernel"], 1)


@pytest.mark.parametrize(("method", "expected"), [("exp", np.exp(-6)), ("clip", 0)])
def test_projection_touches_only_marked_weights(method, expected):
    params = {"nonnegative_kernel": np.float32([1, 1]), "bias": np.float32([1, 1])}
    updates = dict.fromkeys(params, np.float32([-2, 2]))
    new = optax.apply_updates(params, keep_nonnegative(method).update(updates, (), params)[0])
    np.testing.assert_allclose(new["nonnegative_kernel"], [expected, 3], atol=1e-7)
    np.testing.assert_array_equal(new["bias"], [-1, 3])


@pytest.mark.parametrize("images", [128, 1280])
def test_a_warm_up_longer_than_the_run_is_shortened(images, configured):
    config = configured("resnet", train__epochs=1)
    config, plan = planned(config, images, SHAPE)
    assert rate_schedule(config, plan)(plan.steps // 2) == 1


def test_rates_follow_batch_and_length(configured):
    def rates(**changes):
        config = configured("fast94", **RECORD | changes)
        return [
            peak_rate(*planned(config, 50_000, SHAPE), name) / 0.2255 for name in ("sgd", "muon")
        ]

    assert rates() == [1, 1]
    assert rates(train__batch_size=384) == pytest.approx([1 / 4, 0.5**0.5], rel=0.01)
    assert rates(train__epochs=36) == pytest.approx([1 / 2, 0.5**0.25])


@given(st.integers(1, 300), st.integers(1, 64), st.integers(1, 5), st.integers(1, 9), st.data())
def test_dispatches_cover_each_step_once_and_resume_alike(
    configured, images, batch, epochs, longest, data
):
    _, plan = planned(
        configured("fast94", train__batch_size=batch, train__epochs=epochs), images, SHAPE
    )
    spans = plan.dispatches(0, longest)
    assert [step for span in spans for step in span] == list(
        range(epochs * max(images // batch, 1))
    )
    assert plan.stage_of(plan.steps - 1).size == (32, 32)
    for span in spans:
        assert len(span) <= longest
        assert plan.stage_of(span[0]) == plan.stage_of(span[-1])
        assert span[0] // plan.steps_per_epoch == span[-1] // plan.steps_per_epoch
    index = data.draw(st.integers(0, len(spans) - 1))
    assert plan.dispatches(spans[index].start, longest) == spans[index:]


def test_label_smoothing_and_class_weights_match_pytorch(configured, blobs):
    torch = pytest.importorskip("torch")
    images, labels = blobs(6)
    task, _ = make_task(configured("mlp", train__label_smoothing=0.2), images, 3, 6)
    task = dataclasses.replace(
        task, objective=Objective(3, label_smoothing=0.2, class_weights=(0.5, 1, 1.5))
    )
    state = first_state(task, images)
    logits = torch.tensor(
        np.array(task.module.apply(state.variables, (images - 120.0) / 60, False))
    )
    losses = torch.nn.functional.cross_entropy(
        logits, torch.tensor(labels), label_smoothing=0.2, reduction="none"
    )
    _, metrics = mapped_step(task)(state, as_batch(images, labels))
    assert metrics.compute()["loss"] == pytest.approx(
        (losses.numpy() * np.array([0.5, 1, 1.5])[labels]).mean(), rel=1e-5
    )


def test_weights_are_pulled_to_their_average_at_the_end(configured, blobs):
    images, labels = blobs(6)

    def weights_by_step(share):
        task, _ = make_task(
            configured("mlp", train__epochs=8, train__average_last=share), images, 3, 6
        )
        state, step = first_state(task, images), mapped_step(task)
        for _ in range(8):
            state, _ = step(state, as_batch(images, labels))
            yield np.asarray(state.params["head"]["kernel"])

    plain, averaged = list(weights_by_step(0.0)), list(weights_by_step(0.5))
    np.testing.assert_allclose(averaged[:7], plain[:7], atol=1e-6)
    np.testing.assert_allclose(averaged[7], 0.7 * plain[3] + 0.3 * plain[7], atol=1e-6)
