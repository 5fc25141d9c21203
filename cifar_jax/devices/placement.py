"""Which devices share a batch."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from cifar_jax.console import notice
from cifar_jax.devices import hardware
from cifar_jax.errors import InputError

AXIS = "batch"
LANE_IMAGES = 8  # with fewer, a lane spends its time on the weights rather than on images
LANE_FLOPS = 2e8  # with less to do in a forward pass, it spends its time waiting for the others


@dataclass(frozen=True)
class Placement:
    mesh: Mesh
    single_cores: bool  # each device is one CPU core

    @property
    def count(self) -> int:
        return self.mesh.size

    def sharding(self, *axes: str | None) -> NamedSharding:
        """With no axes, a copy on every device."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def replicate(self, tree: Any) -> Any:
        return self.put(tree)

    def put(self, tree: Any, *axes: str | None) -> Any:
        """Every host gives the same whole arrays, and its devices get their parts."""
        sharding = self.sharding(*axes)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__),
            tree,
        )


def place_training(
    batch_size: int, flops_per_image: float, mixes_images: bool = False
) -> Placement:
    """On several hosts every device must take part; on one, as many as divide the batch do.

    A lone CPU keeps the batch whole for a network that `mixes_images`, so that what it learns does
    not depend on the number of cores.
    """
    count = jax.device_count()
    if mixes_images and count == 1 and hardware.cores() > 1:
        return Placement(_mesh(jax.devices()), single_cores=False)
    uneven = f"{batch_size} images at a time do not divide among {count} devices"
    if jax.process_count() == 1:
        placement = place(batch_size, flops_per_image)
        if placement.count < count:
            notice(f"{uneven}, so {placement.count} of them train")
        return placement
    if batch_size % count:
        raise InputError(
            f"{uneven}; make train.batch_size a multiple of {count} times train.accumulate, and "
            "no larger than the training split"
        )
    single_cores = not hardware.on_accelerator() and hardware.cores() <= jax.local_device_count()
    return Placement(_mesh(jax.devices()), single_cores)


def place(batch_size: int, flops_per_image: float) -> Placement:
    """As many local devices as divide the batch.

    A lone CPU is cut into lanes: a device for each core. XLA would otherwise split each operation
    between the cores, and so move every intermediate from one core's cache to another's.
    """
    devices = jax.local_devices()
    if hardware.on_accelerator() or len(devices) > 1:
        return Placement(_mesh(devices[: _divisor(batch_size, len(devices))]), single_cores=False)
    cores = hardware.cores()
    worthwhile = min(batch_size // LANE_IMAGES, int(batch_size * flops_per_image / LANE_FLOPS))
    lanes = _divisor(batch_size, min(cores, worthwhile))
    mesh = _mesh(_lanes(lanes) if lanes > 1 else devices)
    return Placement(mesh, single_cores=2 * lanes > cores or lanes >= 8)


def _divisor(number: int, at_most: int) -> int:
    return max((d for d in range(1, at_most + 1) if number % d == 0), default=1)


def _mesh(devices: list[Any]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


@functools.cache
def _lanes(count: int) -> list[Any]:
    """Devices on a client of our own, so that the program's `jax.devices()` stays as it was."""
    client: Any = xla_client.make_cpu_client(asynchronous=True, num_devices=count)
    return client.devices()
