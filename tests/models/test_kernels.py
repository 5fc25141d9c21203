"""Kernels are told from other parameters by their use, and Muon sees their true matrices."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from stepping import planned

from cifar_jax.models.building import BUILT_IN
from cifar_jax.models.tracing.kernels import Kernel
from cifar_jax.models.tracing.structure import trace
from cifar_jax.training.optimizers import make_optimizer

ONES = nn.initializers.ones


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        attention = nn.MultiHeadDotProductAttention(4, name="attention")
        return x + attention(nn.LayerNorm(name="norm")(x)), None


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(32, (4, 4), strides=4, name="patches")(x).reshape(x.shape[0], -1, 32)
        x = (
            x
            + self.param("places", ONES, (1, 4, 32))
            + nn.Embed(4, 32, name="table")(jnp.arange(4))
        )
        token = jnp.tile(self.param("token", ONES, (1, 1, 32)), (x.shape[0], 1, 1))
        x, _ = Layer(name="single")(jnp.concatenate([token, x], axis=1), None)
        layers = nn.scan(nn.remat(Layer), {"params": 0}, split_rngs={"params": True}, length=2)
        x = layers(name="stack")(x, None)[0].mean(axis=1)
        for matrix in self.param("looped", ONES, (2, 32, 32)):
            x = x @ matrix
        return x @ self.param("w", ONES, (3, 32)).T


@pytest.fixture(scope="module")
def structure():
    return trace(Transformer(), (8, 8, 3), 3)


def test_each_kernels_axes(structure):
    expected = {
        "patches/kernel": Kernel((), (0, 1, 2), (3,)),
        "single/attention/out/kernel": Kernel((), (0, 1), (2,)),
        "stack/attention/out/kernel": Kernel((0,), (1, 2), (3,)),
        "looped": Kernel((0,), (1,), (2,)),
        "w": Kernel((), (1,), (0,)),
    }
    for name in ("query", "key", "value"):
        expected[f"single/attention/{name}/kernel"] = Kernel((), (0,), (1, 2))
        expected[f"stack/attention/{name}/kernel"] = Kernel((0,), (1,), (2, 3))
    assert structure.kernels == expected


def test_the_product_with_the_images_decides():
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.SpectralNorm(nn.Dense(5))(x.mean(axis=(1, 2)), update_stats=train)

    assert trace(Normalised(), (8, 8, 3), 5).kernels == {"Dense_0/kernel": Kernel((), (0,), (1,))}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_networks_kernels_are_its_parameters_with_several_axes(name):
    structure = trace(BUILT_IN[name](3), (32, 32, 3), 3)
    ranks = {p: a.ndim for p, a in flatten_dict(structure.variables["params"], sep="/").items()}
    assert structure.kernels == {
        path: Kernel((), tuple(range(rank - 1)), (rank - 1,))
        for path, rank in ranks.items()
        if rank > 1 and not path.endswith("embedding")
    }


def first_updates(config, structure, gradient_scale):
    rng = np.random.default_rng(0)
    params, gradients = (
        jax.tree.map(
            lambda x, scale=scale: scale * rng.standard_normal(x.shape, np.float32),
            structure.variables["params"],
        )
        for scale in (1, gradient_scale)
    )
    optimizer = make_optimizer(*planned(config, 1000, (8, 8, 3)), structure.kernels)
    updates = jax.jit(lambda: optimizer.update(gradients, optimizer.init(params), params)[0])()
    return flatten_dict(gradients, sep="/"), flatten_dict(updates, sep="/")


def test_only_kernels_are_decayed(structure, configured):
    config = configured("cnn", optimizer__weight_decay=0.1, optimizer__decay_only_kernels=True)
    _, updates = first_updates(config, structure, 0)
    decayed = {path for path, update in updates.items() if update.any()}
    assert decayed == {path for path in updates if path.endswith("kernel")} | {"looped", "w"}


def test_muon_orthogonalises_each_layers_own_matrix(structure, configured):
    config = configured(
        "cnn", optimizer__name="muon", optimizer__learning_rate=1.0, optimizer__weight_decay=0.0
    )
    gradients, updates = first_updates(config, structure, 1)
    for path in ("stack/attention/query/kernel", "stack/attention/out/kernel"):
        for gradient, update in zip(gradients[path], updates[path], strict=True):
            left, values, right = np.linalg.svd(gradient.reshape(32, 32))
            values = values / np.linalg.norm(values)
            for _ in range(3):
                values = 3.4576 * values - 4.7391 * values**3 + 2.0843 * values**5
            np.testing.assert_allclose(-update.reshape(32, 32), left * values @ right, atol=1e-3)
    bias = "stack/attention/query/bias"  # Adam's first step is the gradient's sign
    np.testing.assert_allclose(updates[bias], -np.sign(gradients[bias]), atol=1e-3)
