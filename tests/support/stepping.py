"""Take training steps by hand, without the loop."""

import functools
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxlib import xla_client

from cifar_jax.config import ModelConfig
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices.hardware import AXIS
from cifar_jax.models.building import model_factory
from cifar_jax.objective import Objective
from cifar_jax.ops.cpu.machine_code import best_tile
from cifar_jax.ops.cpu.plan import Machine
from cifar_jax.training.network import Network
from cifar_jax.training.plan import Plan
from cifar_jax.training.resolving import resolve
from cifar_jax.training.state import initial_state
from cifar_jax.training.step import Task, train_step


@functools.cache
def simulated_devices(count):
    return xla_client.make_cpu_client(num_devices=count).devices()


def resolved(config, images, classes=1):
    """The frozen config for so many training images, whose classes come in turn."""
    return resolve(config, np.arange(images) % classes, may_flip=lambda: True)


def planned(config, images, shape):
    config = resolved(config, images)
    return config, Plan.of(config, images, shape)


def network_of(config, shape, classes):
    model = ModelConfig.of(config.model)
    factory = model_factory(model.name, model.args, model.dropout)
    return Network.build(factory, shape, classes, model.freeze)


def make_task(config, images, classes, count):
    network = network_of(config, images.shape[1:], classes)
    config, plan = planned(config, count, images.shape[1:])
    config = replace(config, train=replace(config.train, precision="float32"))
    objective = Objective(classes, label_smoothing=config.train.label_smoothing)
    kernels, machine = network.structure.kernels, Machine(best_tile())
    return Task(config, network.module, objective, plan, kernels, machine=machine), network


def first_state(task, images):
    statistics = {"mean": np.float32([120]), "std": np.float32([60])}
    initial = jax.jit(functools.partial(initial_state, task.config, task.module, task.optimizer))
    return jax.device_get(initial(np.uint32(0), images, statistics, {}))


def one_device_step(task):
    return functools.partial(train_step, task, task.plan.stages[-1])


def mapped_step(task, devices=1):
    mesh = Mesh(np.array(simulated_devices(devices)), (AXIS,))
    whole, divided = PartitionSpec(), PartitionSpec(AXIS)
    return jax.jit(
        jax.shard_map(
            one_device_step(task),
            mesh=mesh,
            in_specs=(whole, divided),
            out_specs=whole,
            check_vma=False,
        )
    )


def as_batch(images, labels):
    return Batch(images, labels.astype(np.int32), np.arange(len(labels), dtype=np.int32))
