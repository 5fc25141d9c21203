import jax
import numpy as np
import pytest
from user_networks import Branches, Plain

import cifar_jax
from cifar_jax.models import IOC, ResNet, calling
from cifar_jax.models.layers import identity_first, uniform, whitening_kernel
from cifar_jax.models.tracing.structure import trace

PARAMETERS = {
    "cnn": 113_738,
    "cnn_tuned": 114_186,
    "resnet": 2_777_674,
    "resnet_early_stop": 2_777_674,
    "residual_cnn": 7_827_786,
    "ioc": 197_322,
    "mlp": 197_322,
    # The kernels, the head, and the biases of the whitening layer and of six BatchNorms.
    "fast94": 9 * (24 * 64 + 64 * 64 + 64 * 256 + 3 * 256 * 256) + 2560 + 24 + 2 * (64 + 256 + 256),
}


@pytest.mark.parametrize(("recipe", "count"), PARAMETERS.items())
def test_parameter_counts(recipe, count, configured):
    assert cifar_jax.summary(configured(recipe))["parameters"] == count


@pytest.mark.parametrize("size", [32, 64])
def test_deep_keeps_its_limits(size, configured):
    facts = cifar_jax.summary(configured("deep", data__image_size=size))
    kinds = [layer["kind"] for layer in facts["layers"]]
    assert facts["parameters"] <= 500_000
    assert facts["depth"] == 17
    assert facts["residual_share"] >= 0.5
    assert kinds == ["Conv", "BatchNorm"] * 19 + ["Dense"]


def test_flops_by_hand(configured):
    layers = cifar_jax.summary(configured("cnn"))["layers"]
    products = [32 * 32 * 27 * 32, 16 * 16 * 288 * 64, 8 * 8 * 576 * 128, 2048 * 10]
    assert [layer["flops"] for layer in layers] == [2 * count for count in products]


def test_depth_of_a_users_network_counts_parallel_convolutions_once():
    structure = trace(Branches(2), (5, 5, 3), 2)
    assert (structure.depth, structure.residual_share) == (2, 0)
    assert structure.flops == 2 * (25 * (27 + 12 + 12) + 6)
    assert trace(Plain(2), (5, 5, 3), 2).residual_share == pytest.approx(1 / 3)
    assert trace(ResNet(2, shortcuts=False), (8, 8, 3), 2).residual_share == 0


def test_plain_flax_layers_keep_their_values_when_they_are_adapted():
    images = np.random.default_rng(0).standard_normal((3, 9, 8, 3), np.float32)
    net = Plain(4)
    variables = net.init(jax.random.key(0), images, False)

    def infer(images):
        return calling.infer(net, variables, images)

    np.testing.assert_allclose(
        jax.jit(infer)(images), net.apply(variables, images, False), atol=1e-4
    )


def test_the_unconstrained_twin_starts_from_the_same_first_layer():
    images = np.zeros((1, 4, 4, 3), np.float32)
    convex, free = (
        IOC(3, convex=flag).init(jax.random.key(1), images, False)["params"]
        for flag in (True, False)
    )
    np.testing.assert_array_equal(convex["dense1"]["kernel"], free["dense1"]["kernel"])


def test_whitened_patches_are_uncorrelated_with_unit_variance():
    noise = np.random.default_rng(0).standard_normal((200, 9, 9, 3), np.float32)
    images = noise + np.roll(noise, 1, axis=1) / 2 + noise.mean(axis=3, keepdims=True)
    kernel = whitening_kernel(images, 2)
    outputs = jax.lax.conv_general_dilated(
        images, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    outputs = np.asarray(outputs).reshape(-1, 24)
    expected = np.kron([[1, -1], [-1, 1]], np.eye(12))
    np.testing.assert_allclose(outputs.T @ outputs / len(outputs), expected, atol=5e-3)


def test_identity_filters_are_pytorchs_dirac():
    torch = pytest.importorskip("torch")
    kernel = np.asarray(identity_first(uniform(36))(jax.random.key(0), (3, 3, 4, 6)))
    dirac = torch.nn.init.dirac_(torch.empty(4, 4, 3, 3)).numpy()
    np.testing.assert_array_equal(kernel[..., :4].transpose(3, 2, 0, 1), dirac)
    assert np.abs(kernel[..., 4:]).min() > 0 and np.abs(kernel[..., 4:]).max() <= 1 / 6
