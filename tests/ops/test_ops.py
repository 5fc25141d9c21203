"""The tuned lowering against XLA's own operations: values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cifar_jax import ops
from cifar_jax.models.tracing.graph import CONVOLUTION, cpu_primitives

SIDES = st.one_of(st.integers(1, 20), st.integers(1, 224))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def with_gradients(function, *arrays, **changes):
    def both(*arrays):
        with ops.settings(**changes):
            y, pull_back = jax.vjp(function, *arrays)
            return y, *pull_back(normal(*y.shape, seed=1))

    return jax.jit(both)(*arrays)


def assert_matches_reference(function, *arrays, tolerance, terms=0, **changes):
    """`terms` is how many products make one output."""
    tuned = with_gradients(function, *arrays, **changes)
    for ours, theirs in zip(tuned, with_gradients(function, *arrays, reference=True), strict=True):
        assert ours.shape == theirs.shape
        # A few sums can all cancel by chance, while their rounding errors keep the usual size.
        usual = (terms * tuned[0].size) ** 0.5 if theirs.size < 16 else 0
        assert np.linalg.norm(ours - theirs) <= tolerance * max(np.linalg.norm(theirs), usual)


@st.composite
def convolutions(draw):
    window = draw(st.sampled_from([(3, 3)] * 5 + [(1, 1), (2, 2), (5, 3), (7, 7)]))
    strides = draw(st.sampled_from([(1, 1)] * 4 + [(2, 2), (3, 2)]))
    padding = draw(
        st.sampled_from([tuple((k // 2, k // 2) for k in window)] * 3 + [((0, 0), (0, 1))])
    )
    size = [max(draw(SIDES), k - sum(pad)) for k, pad in zip(window, padding, strict=True)]
    inputs, outputs = draw(st.sampled_from([1, 3, 16, 17, 24])), draw(st.sampled_from([1, 5, 32]))
    return (draw(st.integers(1, 6)), *size, inputs), (*window, inputs, outputs), strides, padding


SAME = ((1, 1), (1, 1))


def check_convolution(case, precision, chunked):
    x_shape, kernel_shape, strides, padding = case
    assert_matches_reference(
        lambda x, kernel: ops.conv(x, kernel, strides, padding),
        normal(*x_shape),
        normal(*kernel_shape),
        tolerance=5e-5 if precision == "float32" else 3e-2,
        terms=np.prod(kernel_shape[:3]),
        precision=precision,
        chunked=chunked,
    )


CASES = (convolutions(), st.sampled_from(["float32", "float32", "bfloat16"]), st.booleans())


@settings(max_examples=12)
@given(*CASES)
@example(((2, 224, 223, 16), (3, 3, 16, 4), (1, 1), SAME), "float32", True)
@example(((1, 1, 1, 16), (3, 3, 16, 4), (1, 1), SAME), "bfloat16", False)
@example(((5, 5, 4, 1), (1, 1, 1, 1), (1, 1), ((0, 0), (0, 1))), "bfloat16", False)
@example(((12, 31, 15, 64), (3, 3, 64, 64), (1, 1), SAME), "bfloat16", True)
def test_convolution(case, precision, chunked):
    check_convolution(case, precision, chunked)


@pytest.mark.slow
@settings(max_examples=150)
@given(*CASES)
def test_convolution_on_many_shapes(case, precision, chunked):
    check_convolution(case, precision, chunked)


def test_convolution_with_its_pool():
    x, kernel = normal(8, 33, 30, 16), normal(3, 3, 16, 128)
    assert_matches_reference(
        lambda x, k: ops.conv(x, k, pool=True), x, kernel, tolerance=5e-3, chunked=True
    )


@settings(max_examples=8)
@given(SIDES, SIDES, st.sampled_from([(2, 2, 0), (3, 2, 1)]))
def test_max_pool_with_ties(height, width, geometry):
    x = np.round(normal(2, height + 1, width + 1, 3))
    assert_matches_reference(lambda x: ops.max_pool(x, *geometry), x, tolerance=1e-6)


@pytest.mark.parametrize("shape", [(5, 7, 3, 4), (9, 6)])
def test_batch_norm_gradient(shape):
    x, scale, bias = 2 * normal(*shape) + 1, normal(shape[-1]), normal(shape[-1], seed=2)
    assert_matches_reference(lambda *a: ops.batch_norm(*a, 1e-5)[0], x, scale, bias, tolerance=1e-5)


def test_only_a_cpu_gets_the_tuned_convolution():
    arrays = jnp.ones((2, 8, 8, 16)), jnp.ones((3, 3, 16, 4))
    gradient = jax.jit(jax.grad(lambda x, kernel: ops.conv(x, kernel).sum(), (0, 1)))
    assert CONVOLUTION not in cpu_primitives(jax.make_jaxpr(gradient)(*arrays).jaxpr)
    for platform in ("cpu", "cuda", "tpu"):
        text = jax.export.export(gradient, platforms=[platform])(*arrays).mlir_module()
        assert ("stablehlo.convolution" in text) == (platform != "cpu")
        assert ("stablehlo.dot_general" in text) == (platform == "cpu")
