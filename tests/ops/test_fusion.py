"""Whole networks give the same with the kernels, and only what the kernels can do is given them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cifar_jax import models, ops
from cifar_jax.errors import InputError
from cifar_jax.inference.stablehlo import deserialize_function
from cifar_jax.models import calling
from cifar_jax.models.tracing.structure import trace
from cifar_jax.ops.cpu import bridge
from cifar_jax.ops.cpu.fusion import fuse, leaves_a_convolution
from cifar_jax.ops.cpu.machine_code import best_tile
from cifar_jax.ops.cpu.plan import Machine
from cifar_jax.ops.cpu.rules import MAX_POOL
from cifar_jax.ops.jaxprs import CONVOLUTION, Staged, primitives

MACHINE = Machine(best_tile())
IMAGES = np.random.default_rng(0).standard_normal((4, 12, 12, 3), np.float32)


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        for width in (16, 24):
            x = nn.BatchNorm(use_running_average=not train)(nn.Conv(width, (3, 3))(x))
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(3)(x.reshape(x.shape[0], -1))


class Repeated(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + nn.Conv(16, (3, 3))(nn.gelu(x)), None


class Tangled(nn.Module):
    """Maps that are read several times, in loops, by XLA's operations and with other shapes."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(16, (3, 3), strides=2)(x)
        layers = nn.scan(nn.remat(Repeated), {"params": 0}, split_rngs={"params": True}, length=2)
        y = layers()(nn.silu(x), None)[0] + x + x
        y = nn.BatchNorm(use_running_average=not train)(jnp.concatenate([y, 1 - x, x * x], -1))
        y = nn.LayerNorm()(nn.max_pool(y, (3, 3), (2, 2), "SAME") / 3) * nn.sigmoid(
            y.mean((1, 2), keepdims=True)
        )
        y = nn.gelu(nn.Dense(1400)(y.reshape(y.shape[0], -1, 48)))
        return nn.Dense(3)(nn.Dense(64)(y).mean(1))


NETWORKS = {
    "plain": Plain(),
    "tangled": Tangled(),
    "resnet": models.ResNet(3, (8, 16), (1, 1), stem="imagenet"),
    "speednet": models.SpeedNet(3, (16, 24), depth=3),
}


def random_variables(network):
    shapes = jax.eval_shape(lambda: calling.initialize(network, jax.random.key(0), IMAGES))
    rng = np.random.default_rng(0)

    def fill(path, leaf):
        values = rng.standard_normal(leaf.shape, np.float32) / np.prod(leaf.shape[:-1]) ** 0.5
        return (np.abs(values) + 0.5 if path[-1].key == "var" else values).astype(np.float32)

    return jax.tree.map_with_path(fill, shapes)


@pytest.mark.parametrize(
    "name", ["plain", *(pytest.param(name, marks=pytest.mark.slow) for name in list(NETWORKS)[1:])]
)
def test_a_network_trains_and_infers_the_same(name):
    network = NETWORKS[name]
    variables = random_variables(network)

    def passes(machine, variables):
        def loss(params):
            with ops.settings(machine=machine):
                output = calling.train(
                    network, variables | {"params": params}, IMAGES, jax.random.key(0)
                )
            return jnp.sin(output.logits).sum(), output.buffers

        def infer(variables, images):
            return calling.infer(network, variables, images)

        inference = fuse(infer, machine._replace(differentiable=False)) if machine else infer
        staged = Staged(inference, variables, IMAGES)
        logits = staged.finish(staged.prepare(variables), IMAGES)
        return jax.value_and_grad(loss, has_aux=True)(variables["params"]), logits

    traced = jax.jit(passes, static_argnums=0).trace(MACHINE, variables)
    assert CONVOLUTION not in primitives(traced.jaxpr.jaxpr)
    assert not trace(network, IMAGES.shape[1:], 3).has_xla_convolution
    ours, theirs = (
        traced.lower().compile()(variables),
        jax.jit(passes, static_argnums=0)(None, variables),
    )
    for a, b in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(a, b, atol=3e-4 * max(np.abs(b).max(), 0.1))


def calls_in(function, *arguments):
    return str(jax.make_jaxpr(function)(*arguments)).count("ffi_call")


def test_flaxs_own_layers_become_one_call_each_and_packing_is_prepared_once():
    variables = random_variables(Plain())
    inference = fuse(lambda *a: calling.infer(Plain(), *a), MACHINE._replace(differentiable=False))
    staged = Staged(inference, variables, IMAGES)
    prepared = jax.eval_shape(staged.prepare, variables)
    assert calls_in(staged.prepare, variables) == calls_in(staged.finish, prepared, IMAGES) == 2
    assert MAX_POOL not in primitives(jax.make_jaxpr(staged.finish)(prepared, IMAGES).jaxpr)


def test_what_the_kernels_cannot_do_is_left_to_xla():
    @jax.jit
    def relu(x):  # It only has the name.
        return jnp.maximum(x, 0.5)

    x, kernel = jnp.ones((1, 8, 8, 8)), jnp.ones((3, 3, 8, 8))
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    for function in (
        relu,
        lambda x: jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, (2, 2), **layout),
        lambda x: ops.conv(x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)),
        lambda x: ops.conv(x, kernel, padding=((3, 3), (3, 3))),
    ):
        np.testing.assert_allclose(fuse(function, MACHINE)(-x), function(-x), rtol=1e-6)
        assert leaves_a_convolution(jax.make_jaxpr(function)(x).jaxpr) == (function is not relu)


def test_a_variance_from_centred_values_keeps_its_accuracy():
    def variance(x):
        return (x + x).var((0, 1, 2))

    x = 1000 + np.random.default_rng(0).standard_normal((4, 6, 6, 8), np.float32) / 100
    np.testing.assert_allclose(jax.jit(fuse(variance, MACHINE))(x), variance(x.astype(float)), 0.01)


def test_a_stored_program_that_calls_a_kernel_is_refused():
    allowed = [jax.export.DisabledSafetyCheck.custom_call(bridge.target_name(MACHINE.tile))]
    exporting = jax.export.export(jax.jit(fuse(jax.nn.relu, MACHINE)), disabled_checks=allowed)
    with pytest.raises(InputError, match="calls a CPU kernel"):
        deserialize_function(exporting(jnp.ones((1, 2, 2, 8))).serialize())
