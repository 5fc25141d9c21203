"""What a user's network may do with a batch, a loss and a dtype, and how it opens again."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from stepping import as_batch, first_state, make_task, mapped_step

import cifar_jax
from cifar_jax import models, ops
from cifar_jax.devices import hardware
from cifar_jax.devices.hardware import place_training
from cifar_jax.errors import InputError
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.stablehlo import with_network
from cifar_jax.models import calling
from cifar_jax.models.tracing.structure import trace

SHAPE = (8, 8, 3)


def network_with(middle, end=lambda logits: logits):
    """`middle(module, features, train)` lies between a convolution and a head that starts at 0."""

    class Net(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, x, train):
            x = middle(self, nn.relu(nn.Conv(6, (3, 3))(x)).mean(axis=(1, 2)), train)
            return end(nn.Dense(self.num_classes, kernel_init=nn.initializers.zeros)(x))

    return Net


def gated(net, x, train):
    return x + nn.relu(net.param("gate", nn.initializers.zeros, ())) * x.mean(axis=0)


def with_noise(net, x, train):
    return x + jax.random.normal(net.make_rng("dropout"), x.shape) if train else x


MIXING = {  # in inference, and in training
    "standardises": (lambda _, x, train: (x - x.mean(0)) / (x.std(0) + 1e-5), True, True),
    "over all axes": (lambda _, x, train: x / x.max(), True, True),
    "one way": (lambda _, x, train: x.cumsum(axis=0), True, True),
    "attends": (lambda _, x, train: nn.MultiHeadDotProductAttention(2)(x), True, True),
    "behind a gate": (gated, True, True),
    "in training": (lambda _, x, train: x - x.mean(0) if train else x, False, True),
    "BatchNorm": (lambda _, x, train: nn.BatchNorm(not train)(x), False, False),
    "our BatchNorm": (lambda _, x, train: models.BatchNorm(6)(x, train), False, False),
    "noise": (with_noise, False, False),
    "rounding alone": (lambda _, x, train: nn.softmax(x - x.max()), False, False),
}


@pytest.mark.parametrize("case", MIXING)
def test_mixing_of_a_batchs_images_is_found(case):
    middle, *expected = MIXING[case]
    assert list(trace(network_with(middle)(3), SHAPE, 3).batch_mixing) == expected


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (network_with(MIXING["standardises"][0]), "depends on the other images"),
        (network_with(lambda _, x, train: nn.BatchNorm(False)(x)), "use_running_average=not train"),
        (network_with(with_noise, lambda y: (y, y)), "^the network returns a tuple"),
        (network_with(with_noise, lambda y: {"logits": y}), "^the network returns a dict"),
    ],
)
def test_a_faulty_network_is_refused_before_anything_is_written(net, message, tiny, tmp_path):
    with pytest.raises(InputError, match=message):
        cifar_jax.train(tiny(model__name=net, model__args={}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_cpu_keeps_the_batch_whole_for_a_network_that_mixes_it(monkeypatch):
    monkeypatch.setattr(hardware, "cores", lambda: 2)
    assert [place_training(64, 1e9, mixes).count for mixes in (False, True)] == [2, 1]


@pytest.mark.parametrize("devices", [1, 2])
def test_sown_losses_are_added_to_the_loss(devices, configured, blobs):
    def sowing(net, x, train):
        pulled = net.param("pulled", nn.initializers.ones, (3,))
        net.sow("losses", "scalar", 2 * pulled[0])
        net.sow("losses", "for_each_image", jnp.full(x.shape[0], 3 * pulled[1]))
        net.sow("losses", "for_each_layer", jnp.full(4, pulled[2]))
        return x

    images, labels = blobs(4)
    config = configured("mlp", model__name=network_with(sowing), model__args={})
    config.optimizer.update(learning_rate=0.1, momentum=0.0, weight_decay=0.0)
    task, _ = make_task(config, images, 3, 4)
    state, metrics = mapped_step(task, devices)(first_state(task, images), as_batch(images, labels))
    assert metrics.compute()["loss"] == pytest.approx(np.log(3) + 2 + 3 + 4, abs=0.01)
    np.testing.assert_allclose(state.params["pulled"], [0.8, 0.7, 0.6], rtol=1e-6)
    assert state.buffers == {}


class Scanned(nn.Module):
    stem: type
    layer: type
    collections: tuple = ("params", "losses")

    @nn.compact
    def __call__(self, x, train):
        def convolution(family):
            return family(16, 3) if family is models.Conv else family(16, (3, 3))

        def body(module, x, _):
            module.sow("losses", "constant", 1.0)
            return convolution(self.layer)(x), None

        class Block(nn.Module):
            __call__ = nn.compact(body)

        axes = dict.fromkeys(self.collections, 0)
        blocks = nn.scan(Block, axes, split_rngs={"params": True}, length=3)
        x, _ = blocks()(convolution(self.stem)(x), None)
        return models.Dense(3)(x.mean(axis=(1, 2)))


def training_gradient(module):
    images = np.ones((2, *SHAPE), np.float32)

    def loss(params):
        with ops.settings(half_activations=True):
            trained = calling.train(module, {"params": params}, images, jax.random.key(0))
        return trained.logits.sum(), trained.sown_loss

    params = jax.jit(lambda: calling.initialize(module, jax.random.key(0), images))()["params"]
    return jax.jit(jax.grad(loss, has_aux=True))(params)


@pytest.mark.parametrize(("stem", "layer"), [(nn.Conv, models.Conv), (models.Conv, nn.Conv)])
def test_convolutions_in_a_scan_train_with_an_accelerators_settings(stem, layer):
    gradients, sown_loss = training_gradient(Scanned(stem, layer))
    assert all(np.isfinite(g).all() and g.any() for g in jax.tree.leaves(gradients))
    assert sown_loss == 3


def test_a_scan_that_would_drop_a_sown_loss_is_refused():
    with pytest.raises(InputError, match="add 'losses': 0"):
        training_gradient(Scanned(nn.Conv, nn.Conv, ("params",)))


def test_programs_are_stored_in_the_oldest_supported_version():
    constant = np.random.default_rng(0).standard_normal(5000, np.float32)
    content = stablehlo.serialize_function(
        lambda x: x @ constant, jax.ShapeDtypeStruct((5000,), np.float32), vjp_order=1
    )
    assert content.count(b"StableHLO_v") == content.count(b"StableHLO_v1.15.0") == 2
    gradient = jax.grad(stablehlo.deserialize_function(content))(constant)
    np.testing.assert_array_equal(gradient, constant)


def test_naming_the_network_opens_a_model_whose_program_cannot(tiny, blobs, tmp_path, capfd):
    net, images = network_with(with_noise), blobs(3)[0]
    run = cifar_jax.train(tiny(model__name=net, model__args={}, train__epochs=1), tmp_path)
    model, expected = cifar_jax.load(run).model, cifar_jax.load(run).logits(images)
    future = model.stablehlo["logits"].replace(b"convolution_v1", b"convolution_v9")
    model = dataclasses.replace(model, stablehlo={"logits": future})
    capfd.readouterr()
    with pytest.raises(InputError, match=r"cannot read this model's stored program.*network="):
        Classifier(model).logits(images)
    assert capfd.readouterr().err == ""
    np.testing.assert_allclose(Classifier(with_network(model, net)).logits(images), expected, 1e-5)
    with pytest.raises(InputError, match=r"do not fit Net: params/gate is absent"):
        with_network(model, network_with(gated))
