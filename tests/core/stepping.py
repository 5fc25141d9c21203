"""Take training steps by hand, without the loop."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxlib import xla_client

from cifar_jax.data.pipeline import Batch
from cifar_jax.devices.placement import AXIS
from cifar_jax.training.balance import ClassBalance
from cifar_jax.training.plan import Plan
from cifar_jax.training.step import Task, initial_state, train_step
from cifar_jax.workflows.network import network_maker


@functools.cache
def simulated_devices(count):
    return xla_client.make_cpu_client(num_devices=count).devices()


def make_task(config, images, classes, count):
    network = network_maker(config)(images.shape[1:], classes)
    plan = Plan.of(config, count, images.shape[1:])
    return Task(
        config, network.module, network.structure.kernels, plan, ClassBalance((1.0,) * classes), {}
    ), network


def first_state(task, images):
    statistics = {"mean": np.float32([120]), "std": np.float32([60])}
    initial = jax.jit(functools.partial(initial_state, task))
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
