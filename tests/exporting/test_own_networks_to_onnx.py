"""A user's own network becomes ONNX from its stored program, so none of its code is needed."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from saved_models import noise, saved_model

import cifar_jax

onnxruntime = pytest.importorskip("onnxruntime")
SHAPE = (9, 8, 3)


class Attending(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(8, (3, 4), strides=(3, 4))(x).reshape(x.shape[0], -1, 8)
        token = self.param("token", nn.initializers.zeros, (1, 1, 8))
        x = jnp.concatenate([jnp.tile(token, (x.shape[0], 1, 1)), x], axis=1)
        x = x + nn.Embed(7, 8)(jnp.arange(7))
        mask = nn.make_causal_mask(x[..., 0])
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=mask)
        queries, keys, values = jnp.split(nn.DenseGeneral((6, 4))(nn.RMSNorm()(x)), 3, axis=2)
        x = x + jax.nn.dot_product_attention(queries, keys, values).reshape(x.shape)
        x = nn.Dropout(0.5, deterministic=not train)(nn.gelu(x) + nn.gelu(x, approximate=False))
        return nn.Dense(self.num_classes)(x[:, 0] + x[:, -1])


class Convolving(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(nn.Conv(8, (3, 3))(x)))
        x = nn.silu(nn.GroupNorm(2)(nn.Conv(8, (3, 3), feature_group_count=8)(x)))
        x = x * nn.sigmoid(nn.Dense(8)(x.mean(axis=(1, 2), keepdims=True)))
        x = nn.max_pool(x, (3, 3), padding="SAME") + nn.avg_pool(x, (3, 3), padding="SAME")
        x = nn.hard_swish(nn.Conv(4, (3, 3), kernel_dilation=2, padding="REFLECT")(x))
        x = nn.avg_pool(jnp.pad(x, ((0, 0), (1, 0), (0, 2), (0, 0))), (2, 2), (2, 2))
        x = nn.leaky_relu(nn.ConvTranspose(4, (3, 3), strides=(2, 2))(x))
        x = jax.image.resize(x, (x.shape[0], 4, 3, 4), "bilinear")
        x = jax.image.resize(x, (x.shape[0], 6, 3, 4), "nearest")
        x = jnp.stack([nn.elu(x), nn.softplus(x), nn.relu6(x), x.min(axis=3, keepdims=True) + x], 1)
        return nn.log_softmax(nn.Dense(self.num_classes)(x.reshape(x.shape[0], -1)))


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + jnp.tanh(nn.Dense(x.shape[-1])(x)), None


class Scanning(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        scan = nn.scan(
            nn.remat(Layer), variable_axes={"params": 0}, split_rngs={"params": True}, length=3
        )
        x, _ = scan()(x.reshape(x.shape[0], -1)[:, ::9], None)
        return nn.Dense(self.num_classes)(x / jnp.linalg.norm(x, axis=1, keepdims=True))


class Sorting(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(jnp.sort(x.mean(axis=(1, 2))))


@pytest.mark.parametrize(
    "network",
    [Attending, *(pytest.param(net, marks=pytest.mark.slow) for net in (Convolving, Scanning))],
)
def test_onnxruntime_agrees_with_the_flax_module(network, tmp_path):
    folder, images = saved_model(tmp_path / "model", network, shape=SHAPE), noise(SHAPE)
    cifar_jax.export(folder, "onnx", tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    expected = cifar_jax.load(folder).probabilities(images)
    assert np.ptp(expected, axis=0).max() > 1e-3  # or any constant would pass
    for count in (1, 7):
        (found,) = session.run(None, {"pixels": images[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-5)


@pytest.mark.slow
def test_an_uncommon_operation_is_named(tmp_path):
    folder = saved_model(tmp_path / "model", Sorting, shape=SHAPE)
    with pytest.raises(cifar_jax.InputError, match=r"'sort'.*--format=stablehlo"):
        cifar_jax.export(folder, "onnx", tmp_path / "net.onnx")
    assert not (tmp_path / "net.onnx").exists()
