"""What hardware this machine has, and which of its devices share a batch.

JAX sees a CPU as one device. We divide it into lanes, which are devices of one core each, so that a
batch is split over the cores just as it is over several GPUs.
"""

import functools
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from cifar_jax.console import notice
from cifar_jax.errors import InputError

AXIS = "batch"  # the name of the mesh's one axis, along which the images are divided
LANE_IMAGES = 8  # With fewer images, a lane spends most of its time reading the weights.
LANE_FLOPS = 2e8  # With a smaller forward pass, it spends most of its time waiting for the others.


def on_accelerator() -> bool:
    """Return whether JAX computes on a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def cores() -> int:
    """Return the number of CPU cores that XLA starts threads for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("PJRT_NPROC") or allowed or 1)


def device_kind() -> str:
    """Return the name of the accelerator, or else of the CPU."""
    if on_accelerator():
        return jax.devices()[0].device_kind
    return _cpu_info("model name") or platform.processor() or platform.machine()


def cpu_features() -> list[str]:
    """Return the CPU's instruction sets, such as `avx2`. The list is empty outside Linux."""
    return _cpu_info("flags|Features").split()


def gains_from_bfloat16() -> bool:
    """Return whether this hardware multiplies faster in bfloat16 than in float32."""
    if jax.default_backend() == "gpu":
        capability = getattr(jax.devices()[0], "compute_capability", "")  # "8.6", or AMD's "gfx90a"
        return not re.match(r"[0-7]\.", capability)
    return on_accelerator() or "avx512_bf16" in cpu_features()


@functools.cache
def _cpu_info(field: str) -> str:
    path = Path("/proc/cpuinfo")  # Linux only
    found = re.search(rf"^(?:{field})\s*: (.*)$", path.read_text() if path.exists() else "", re.M)
    return found[1] if found else ""


@dataclass(frozen=True)
class Placement:
    """The devices that share a batch, as a JAX mesh with the one axis `AXIS`."""

    mesh: Mesh
    single_cores: bool  # each device is one CPU core
    is_light: bool = False  # There is so little work that only the products gain from threads.

    @property
    def count(self) -> int:
        """The number of devices."""
        return self.mesh.size

    @property
    def threads(self) -> int:
        """The number of CPU cores that each device has to itself."""
        return 1 if self.single_cores else max(cores() // len(self.mesh.local_devices), 1)

    def sharding(self, *axes: str | None) -> NamedSharding:
        """Return the layout that splits an array wherever `axes` has `AXIS`, and else copies it."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def replicate(self, tree: Any) -> Any:
        """Return the arrays with a whole copy on every device."""
        return self.put(tree)

    def put(self, tree: Any, *axes: str | None) -> Any:
        """Move arrays to the devices, laid out as `sharding(*axes)` says.

        With several hosts, each gives the same whole arrays, and its devices take their parts.
        """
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
    """Choose the devices that train.

    With several hosts every device must take part, and InputError is raised if the batch does not
    divide among them. On one host, `place` decides. But a lone CPU keeps the batch whole for a
    network that `mixes_images`, so that what it learns does not depend on the number of cores.
    """
    count = jax.device_count()
    if mixes_images and count == 1 and cores() > 1:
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
    single_cores = not on_accelerator() and cores() <= jax.local_device_count()
    return Placement(_mesh(jax.devices()), single_cores)


def place(batch_size: int, flops_per_image: float) -> Placement:
    """Choose as many of this host's devices as divide the batch evenly.

    A lone CPU is divided into lanes. XLA would otherwise split each operation between the cores,
    and so move every intermediate result from one core's cache to another's.
    """
    devices = jax.local_devices()
    if on_accelerator() or len(devices) > 1:
        return Placement(_mesh(devices[: _divisor(batch_size, len(devices))]), single_cores=False)
    worthwhile = min(batch_size // LANE_IMAGES, int(batch_size * flops_per_image / LANE_FLOPS))
    lanes = _divisor(batch_size, min(cores(), worthwhile))
    mesh = _mesh(_lanes(lanes) if lanes > 1 or batch_size == 1 else devices)
    single_cores = 2 * lanes > cores() or lanes >= 8
    return Placement(mesh, single_cores, is_light=batch_size * flops_per_image < LANE_FLOPS)


def _divisor(number: int, at_most: int) -> int:
    return max((d for d in range(1, at_most + 1) if number % d == 0), default=1)


def _mesh(devices: list[Any]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


@functools.cache
def _lanes(count: int) -> list[Any]:
    """Return CPU devices on a client of our own, so that `jax.devices()` stays as it was.

    A lone one computes in the calling thread, since a single picture is soon done.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=count > 1, num_devices=count)
    return client.devices()
