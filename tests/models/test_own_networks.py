"""What users' own modules do that ours do not."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from stepping import network_of, simulated_devices

import cifar_jax
from cifar_jax import ops
from cifar_jax.errors import InputError
from cifar_jax.models import calling


def cell(width=4, activation=nn.relu, deviation=0.1, rate=0.1, shortcut=False):
    """A class as a notebook defines it: no file shows what it depends on."""

    class Net(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, x, train):
            x = nn.Conv(width, (1, 1), kernel_init=nn.initializers.normal(deviation))(x)
            y = activation(x)
            x = nn.Dropout(rate, deterministic=not train)(y + (x if shortcut else y))
            return nn.Dense(self.num_classes)(x.mean(axis=(1, 2)))

    return Net


def test_any_change_to_the_computation_is_another_run(configured):
    def identity(shape=(8, 8, 3), **changes):
        return network_of(configured("cnn", model__name=cell(**changes)), shape, 3).source_hash

    changes = [
        {"width": 5},
        {"activation": nn.elu},
        {"deviation": 1.0},
        {"rate": 0.2},
        {"shortcut": True},
    ]
    assert len({identity(), *(identity(**change) for change in changes)}) == 1 + len(changes)
    assert identity() == identity() == identity(shape=(64, 64, 3))


def test_the_class_count_goes_to_num_classes_wherever_it_stands(configured):
    class Net(nn.Module):
        width: int = 7
        num_classes: int = 10

        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(self.num_classes)(nn.Dense(self.width)(x.mean(axis=(1, 2))))

    module = network_of(configured("cnn", model__name=Net), (8, 8, 3), 10).module
    assert (module.width, module.num_classes) == (7, 10)


def test_a_modules_own_random_draws_differ_between_devices():
    class Noise(nn.Module):
        def __call__(self, x, train):
            return jax.random.normal(self.make_rng("dropout"), x.shape)

    def draw(x):
        with ops.settings(axis_name="batch"):
            return calling.train(Noise(), {"params": {}}, x, jax.random.key(0))[0]

    mesh, divided = Mesh(np.array(simulated_devices(4)), "batch"), PartitionSpec("batch")
    drawn = jax.jit(
        jax.shard_map(draw, mesh=mesh, in_specs=divided, out_specs=divided, check_vma=False)
    )(np.zeros(8))
    assert len(set(drawn.tolist())) == 8


class Wrapped(nn.Module):
    num_classes: int
    fault: str = ""

    @nn.compact
    def __call__(self, x, train):
        if train and self.fault == "training":
            raise ValueError("a slip")
        x = nn.remat(nn.Conv)(4, (3, 3))(x)
        x = x.reshape(len(x) if self.fault == "saving" else x.shape[0], -1)
        return nn.WeightNorm(nn.Dense(self.num_classes))(x)


def test_faults_are_told_early_and_can_be_mended_in_the_same_folder(tiny, tmp_path):
    for fault, message in [
        ("training", "fails in training.*a slip"),
        ("saving", "cannot be saved"),
    ]:
        with pytest.raises(InputError, match=message):
            cifar_jax.train(tiny(model__name=Wrapped, model__args={"fault": fault}), tmp_path)
    run = cifar_jax.train(tiny(model__name=Wrapped, model__args={}), tmp_path)
    assert cifar_jax.evaluate(run)["nll"] == pytest.approx(
        run.metrics["validation"]["nll"], rel=1e-3
    )
