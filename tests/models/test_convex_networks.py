import math

import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cifar_jax
from cifar_jax.analysis.convexity import check_convexity
from cifar_jax.errors import InputError
from cifar_jax.models import IOC, IOCConv, calling
from cifar_jax.models.convex import CONVEX_AND_RISING, DAMPING, Readout, nonnegative_initializers
from cifar_jax.models.layers import READOUT
from cifar_jax.training.optimizers import projected


def test_for_relu_the_initialisation_is_the_papers():
    inputs, pi = 50, math.pi
    divisor = 6 * (pi - 1) + (inputs - 1) * (3 * 3**0.5 + 2 * pi - 6)
    mean, variance = math.sqrt(6 * pi / (inputs * divisor)), 1 / inputs
    rectified = np.random.default_rng(0).standard_normal(10**6).clip(0)
    kernel, bias = nonnegative_initializers(rectified, inputs, nn.relu)
    logs = np.log(kernel(jax.random.key(0), (400_000,)))
    assert logs.var() == pytest.approx(math.log(1 + variance / mean**2), rel=0.01)
    assert np.exp(logs.mean() + logs.var() / 2) == pytest.approx(mean, rel=0.01)
    assert bias(None, (1,))[0] == pytest.approx(-math.sqrt(3 * inputs / divisor), rel=0.01)


@pytest.mark.parametrize("activation", ["elu", "relu"])
def test_signals_keep_their_size_through_a_deep_network(activation):
    images = np.random.default_rng(0).standard_normal((256, 8, 8, 3), np.float32)
    net = IOC(10, (256,) * 8, activation=activation)
    run = jax.jit(
        lambda key: net.init_with_output(
            key, images, False, capture_intermediates=True, mutable=True
        )
    )
    (last,) = run(jax.random.key(0))[1]["intermediates"]["dense8"]["__call__"]
    assert 0.1 < np.std(last) < 10


def test_the_check_by_hand():
    images = np.random.default_rng(0).integers(0, 256, (9, 2, 2, 1))
    for sign, violations in ((1, 0), (-1, 512)):
        check = check_convexity(lambda x, s=sign: s * np.square(x - 99).sum((1, 2)), images, [])
        assert (check.violations, check.passed) == (violations, not violations)
    assert not check_convexity(lambda x: x.sum((1, 2)), images, [np.array([1, -1e-9])]).passed


@settings(max_examples=4)
@given(st.sampled_from(CONVEX_AND_RISING), st.integers(1, 21), st.integers(1, 21))
def test_any_projected_weights_are_convex_at_any_size(activation, height, width):
    rng = np.random.default_rng(height)
    images = rng.standard_normal((40, height, width, 3), np.float32)
    net = IOCConv(3, (4, 5, 3), activation=activation)
    shapes = jax.eval_shape(lambda: calling.initialize(net, jax.random.key(0), images))
    variables = jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), shapes)
    variables["batch_stats"] = jax.tree.map(np.abs, variables["batch_stats"])
    variables["params"] = jax.jit(lambda p: projected(p, "exp"))(variables["params"])
    assert check_convexity(jax.jit(lambda x: calling.infer(net, variables, x)), images, []).passed


def test_lifting_the_readout_changes_no_probability():
    kernel, x = np.random.default_rng(0).standard_normal((2, 6, 6), np.float32)
    lifted = projected({READOUT: kernel}, "clip")[READOUT]
    assert lifted.min() == 0
    np.testing.assert_allclose(nn.softmax(x @ lifted), nn.softmax(x @ kernel), atol=1e-5)


def test_the_readouts_gradient_is_divided_by_the_covariance():
    x = np.random.default_rng(0).standard_normal((7, 2, 1, 3), np.float32)
    weights = {"params": {"kernel": np.zeros((6, 2), np.float32)}}

    def gradient(train):
        loss = jax.grad(lambda w: Readout(2, False).apply(w, x, train)[:, 0].sum())
        return loss(weights)["params"]["kernel"].reshape(2, 3, 2)

    rows = x.reshape(14, 3)
    covariance = rows.T @ rows / 14 + DAMPING * np.eye(3)
    np.testing.assert_allclose(covariance @ gradient(True), gradient(False), atol=1e-5)


def test_the_twin_starts_from_the_same_first_layer(blobs):
    images = blobs(20)[0] / 99

    def first_layer(convex):
        net = IOCConv(3, (4, 4), convex)
        return jax.jit(lambda: net.init(jax.random.key(0), images, False)["params"]["conv1"])()

    np.testing.assert_array_equal(first_layer(True)["kernel"], first_layer(False)["kernel"])


@pytest.mark.parametrize("recipe", ["ioc", pytest.param("ioc_cnn", marks=pytest.mark.slow)])
def test_a_trained_network_passes_the_check_and_its_twin_fails(recipe, configured, tmp_path):
    for convex in (True, False):
        config = configured(
            recipe,
            data__source="digits",
            augment__flip=False,
            augment__crop=0,
            model__args={"widths": (32, 32, 32), "convex": convex},
            train__epochs=30,
            train__batch_size=64,
        )
        run = cifar_jax.train(config, tmp_path / str(convex))
        check, weights = run.metrics["convexity"], cifar_jax.load(run).model.weights
        later = [
            w
            for p, w in weights.items()
            if p.startswith("params") and "bias" not in p and not p.endswith("1/kernel")
        ]
        assert run.metrics["test"]["accuracy"] > 0.8
        assert check["weights"] == sum(w.size for w in later)
        assert (min(w.min() for w in later) >= 0) == (check["violations"] == 0) == convex
        said = "The check passed" if convex else "The check failed"
        assert check["passed"] == convex and said in (run.workdir / "report.md").read_text("utf-8")


@pytest.mark.parametrize("recipe", ["ioc", "ioc_cnn"])
def test_an_activation_that_breaks_convexity_is_refused(recipe, configured):
    with pytest.raises(InputError, match="gelu would break convexity"):
        cifar_jax.summary(configured(recipe, model__args={"activation": "gelu"}))
    twin = configured(recipe, model__args={"activation": "gelu", "convex": False})
    assert (
        cifar_jax.summary(twin)["parameters"] == cifar_jax.summary(configured(recipe))["parameters"]
    )
