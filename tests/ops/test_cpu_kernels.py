"""The fused kernels against XLA's own operations: values and gradients."""

import ctypes
import itertools
import os
import re
import sys
from typing import NamedTuple
from unittest import mock

import guarded_kernels
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cifar_jax import ops
from cifar_jax.ops.cpu import bridge, layer, machine_code, plan
from cifar_jax.ops.cpu.buffers import buffer_shapes
from cifar_jax.ops.cpu.fusion import fuse
from cifar_jax.ops.cpu.plan import Convolution, Layer, Machine, Maps, Tile

SAME = ((1, 1), (1, 1))
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "exact_gelu": lambda x: jax.nn.gelu(x, approximate=False),
}
FAST_COMPILING = {"xla_backend_optimization_level": 0}


class Case(NamedTuple):
    x: tuple
    outputs: int | None  # None for a depthwise convolution
    window: tuple = (3, 3)
    strides: tuple = (1, 1)
    padding: tuple = SAME
    activation: str = "relu"
    pool: tuple | None = None
    precision: str = "float32"
    threads: int = 1
    small_blocks: bool = False


@st.composite
def cases(draw):
    window = draw(st.sampled_from([(3, 3)] * 5 + [(1, 1), (2, 2), (5, 3), (7, 7)]))
    strides = draw(st.sampled_from([(1, 1)] * 4 + [(2, 2), (3, 2), (4, 4)]))
    padding = tuple((draw(st.integers(0, k - 1)), draw(st.integers(0, k - 1))) for k in window)
    precision = draw(st.sampled_from(["float32", "float32", "bfloat16"]))
    # In bfloat16 another value may win a pool, and then the gradients differ altogether.
    pools = [None, (2, 2, 0), (2, 2, 0), (3, 2, 1), (2, 3, 0)] if precision == "float32" else [None]
    pool = draw(st.sampled_from(pools))
    smallest = [
        max(k - sum(p) + 2 * s * bool(pool), 1)
        for k, p, s in zip(window, padding, strides, strict=True)
    ]
    size = [least + draw(st.integers(0, 20)) for least in smallest]
    inputs, outputs = (draw(st.sampled_from([1, 3, 8, 16, 17, 32, 47, 72])) for _ in range(2))
    return Case(
        (draw(st.integers(1, 5)), *size, inputs), draw(st.sampled_from([outputs] * 3 + [None])),
        window, strides, padding,
        draw(st.sampled_from(list(ACTIVATIONS))), pool, precision, draw(st.integers(1, 4)),
        draw(st.booleans()),
    )  # fmt: skip


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def everything(function, inference, *arrays):
    """The result, every gradient, that of the kernel when it is wanted alone, and inference."""
    y, pull_back = jax.vjp(function, *arrays)
    dy = normal(*y.shape, seed=1)
    alone = jax.vjp(lambda kernel: function(kernel, *arrays[1:]), arrays[0])[1](dy)
    return y, *pull_back(dy), *alone, inference(*arrays)


def check(case, tile, guards):
    activate, channels = ACTIVATIONS[case.activation], case.x[3]
    inputs, outputs = (channels, case.outputs) if case.outputs else (1, channels)

    def block(kernel, x, other, gain, offset, bias):
        y = jax.lax.conv_general_dilated(
            activate(x * gain + offset + 2 * other), kernel, case.strides, case.padding,
            dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=channels // inputs,
        )  # fmt: skip
        y = ops.max_pool(y, *case.pool) if case.pool else y
        return activate(y * 0.5 + bias + y.mean((0, 1, 2)) - 0.1 * (y * y).mean((0, 1, 2)))

    kernel = normal(*case.window, inputs, outputs) / np.sqrt(np.prod(case.window) * inputs)
    arrays = [kernel.astype(np.float32), normal(*case.x), normal(*case.x, seed=2)]
    arrays += [normal(channels), normal(channels, seed=3), normal(outputs, seed=4)]
    machine = Machine(tile, case.threads, case.precision)

    fused = fuse(block, machine), fuse(block, machine._replace(differentiable=False))

    def jitted(*functions):
        return jax.jit(lambda *a: everything(*functions, *a), compiler_options=FAST_COMPILING)

    block_floats = 500 if case.small_blocks else plan.BLOCK_FLOATS
    with mock.patch.multiple(plan, THREAD_PRODUCTS=1, BLOCK_FLOATS=block_floats):
        ours = jitted(*fused)(*arrays)
        if guards and os.name == "posix":
            with mock.patch.object(layer, "launch", guarded_kernels.launch):
                ours += everything(*fused, *map(jnp.asarray, arrays))
    # A ReLU's slope jumps, so in bfloat16 a few of its gradients are wholly different.
    tolerance = 1e-4 if case.precision == "float32" else 0.15 if case.activation == "relu" else 0.04
    for value, theirs in zip(ours, itertools.cycle(jitted(block, block)(*arrays))):
        assert value.shape == theirs.shape
        # A few sums can all cancel by chance, while their rounding errors keep the usual size.
        usual = ours[0].size ** 0.5 if theirs.size < 16 else 0
        assert np.linalg.norm(value - theirs) <= tolerance * max(np.linalg.norm(theirs), usual)


@pytest.mark.parametrize(
    "case",
    [
        Case((3, 15, 14, 17), 40, pool=(2, 2, 0), threads=3, small_blocks=True),
        Case((2, 9, 12, 8), 5, strides=(2, 2), activation="gelu", precision="bfloat16"),
    ],
)
def test_a_layer(case):
    check(case, machine_code.best_tile(), guards=False)


@pytest.mark.slow
@pytest.mark.parametrize("tile", {Tile(8), Tile(16), machine_code.best_tile()}, ids=str)
@settings(max_examples=14)
@given(cases())
@example(Case((2, 11, 10, 20), None, (5, 3), (2, 2), activation="exact_gelu", threads=2))
@example(Case((1, 3, 3, 1), 1, padding=((0, 0), (0, 0))))
@example(Case((1, 224, 223, 16), 4))
@example(Case((1, 1, 1, 16), 4, precision="bfloat16"))
@example(Case((6, 4, 4, 300), 260, activation="silu", threads=2))
@example(Case((2, 29, 28, 3), 24, (14, 14), (14, 14), ((0, 0), (0, 0))))
def test_many_layers_with_each_tile(tile, case):
    check(case, tile, guards=True)


@pytest.mark.parametrize("geometry", [(2, 2, 0), (3, 2, 1)])
def test_the_first_of_equal_values_wins_a_pool(geometry):
    def pool(x):
        return ops.max_pool(x, *geometry)

    x, machine = np.round(normal(2, 7, 10, 3)), Machine(machine_code.best_tile())
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) ** 3 + f(x)).sum()))(x)
        for f in (fuse(pool, machine), pool)
    )
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def test_nan_and_large_values_come_through_an_activation_and_a_pool():
    def layers(x):
        return [ops.max_pool(activate(2 * x)) for activate in ACTIVATIONS.values()]

    x = 100 * normal(1, 4, 4, 8)
    x[0, 0, 0, 0] = x[0, 3, 3, 1] = np.nan
    ours = jax.jit(fuse(layers, Machine(machine_code.best_tile())))(x)
    for value, theirs in zip(ours, jax.jit(layers)(x), strict=True):
        assert np.isnan(value).sum() == 2
        np.testing.assert_allclose(value[..., 2:], theirs[..., 2:], rtol=1e-5, atol=1e-5)


def small_plan(tile):
    convolution = Convolution((3, 3), (1, 1), SAME, 4)
    return plan.make_plan(Layer(2, Maps(8, 8, 16), convolution=convolution), Machine(tile))


@pytest.mark.parametrize(
    "x", [np.ones((2, 8, 7, 16), "f"), np.ones((2, 64, 16), "f"), np.ones((2, 8, 8, 16), "B")]
)
def test_a_buffer_that_the_plan_does_not_expect_is_refused(x):
    tile = machine_code.best_tile()
    arrays = {"x": x, "kernel": np.ones((3, 3, 16, 4), "f")}
    with pytest.raises(Exception, match="does not expect"):
        np.asarray(jax.jit(lambda a: bridge.launch(small_plan(tile), tile, a, ["y"])["y"])(arrays))


def test_a_call_frame_of_another_layout_is_refused():
    tile, names = machine_code.best_tile(), ["x", "kernel", "y", "scratch", "team"]
    arrays = [np.ones(*buffer_shapes(small_plan(tile), tile)[name]) for name in names]
    create_error = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lambda _: 77)
    api = np.full(32, ctypes.cast(create_error, ctypes.c_void_p).value)
    frame = tile, bridge.encoded(small_plan(tile), tile, names), arrays[:2], arrays[2:]
    assert guarded_kernels.call_handler(*frame, list_size=48, api=api.ctypes.data) == 77
    assert (arrays[2] == 1).all()
    assert guarded_kernels.call_handler(*frame, api=api.ctypes.data) == 0
    assert arrays[2][0, 4, 4, 0] == pytest.approx(9 * 16, rel=1e-5)


def test_numba_stays_out_of_this_process():
    machine = Machine(machine_code.best_tile())
    assert jax.jit(fuse(jax.nn.relu, machine))(-jnp.ones((1, 2, 2, 8))).max() == 0
    assert "numba" not in sys.modules


def test_the_cache_is_used_unless_it_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(machine_code, "compile_kernels", mock.Mock(return_value=b"code"))

    def get(tile):
        assert machine_code.request.__wrapped__(tile).result() == b"code"
        return machine_code.compile_kernels.call_count

    assert [get(Tile(8)), get(Tile(8))] == [1, 1]
    (file,) = tmp_path.glob("cifar_jax/kernels/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert [get(Tile(8)), get(Tile(8)), get(Tile(16))] == [2, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tile", "cpu", "instruction"),
    [
        (
            Tile(16, True),
            ("x86_64-unknown-linux-gnu", "sapphirerapids", ""),
            rb"\x62.{1}[\x06-\x7e].\x52",
        ),
        (Tile(8), ("arm64-apple-darwin", "apple-m1", ""), rb".[\xcc-\xcf][\x20-\x3f]\x4e"),
    ],
)
def test_the_kernels_compile_for_other_cpus(tile, cpu, instruction, monkeypatch):
    """The patterns are the machine code of `vdpbf16ps`, and of NEON's `fmla`."""
    if tile.dot_products:  # Numba also makes machine code of its own, which is never run.
        monkeypatch.setenv("NUMBA_CPU_NAME", cpu[1])
        monkeypatch.setenv("NUMBA_CPU_FEATURES", "")
    assert len(re.findall(instruction, machine_code.compile_kernels(tile, cpu), re.S)) >= 12
