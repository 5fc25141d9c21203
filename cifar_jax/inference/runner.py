"""Run a forward pass over any number of images.

JAX compiles a function anew for each shape of its arguments, so the runner keeps to three batch
sizes. It holds only compiled programs: the weights are an argument of each call.
"""

import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from cifar_jax.console import progress
from cifar_jax.data.dataset import Split
from cifar_jax.devices import hardware
from cifar_jax.devices.compiling import cached_executable, compiled
from cifar_jax.devices.hardware import AXIS, LANE_FLOPS, Placement, place
from cifar_jax.devices.memory import kept_memory
from cifar_jax.ops.cpu import bridge

Weights = dict[str, Any]  # by path, such as `params/stem/conv/kernel` or `preprocessing/mean`


class Program(NamedTuple):
    """A network as pure functions of its weights and of pixels from 0 to 255."""

    logits: Callable[[Weights, Array], Array]
    # The last feature map, and the gradient there of each image's chosen logit. None without one.
    feature_gradients: Callable[[Weights, Array, Array], tuple[Array, Array]] | None


BATCH_PIXELS = 2**16  # for each core: enough to keep it busy, and few enough to stay in the caches
KEEPING_FLOPS = 1e10  # after the first batch; with less, keeping memory costs more than it saves
ACCELERATOR_CORES = 16  # An accelerator gets the batch of so many cores.
BLOCK_BYTES = 64 << 20  # of a split's pixels, or of its logits, in memory at a time


class Compiled(NamedTuple):
    """The forward pass for one batch size: `finish(prepare(weights), pixels)`."""

    prepare: Callable[[Weights], Any]
    finish: Callable[[Any, np.ndarray], Array]
    placement: Placement


class DeviceWeights:
    """A model's weights. They are made ready for a program once, when it first needs them."""

    def __init__(self, weights: Weights) -> None:
        self.on_host = weights
        self.prepared = functools.cache(
            lambda prepare, placement: prepare(placement.replicate(weights))
        )


class Runner:
    """One network's compiled forward pass. Any weights of the same shapes can share it."""

    def __init__(
        self,
        logits: Callable[[Weights, jax.Array], jax.Array],
        image_shape: tuple[int, int, int],
        flops: int,
        name: object = None,
        fusable: bool = True,
    ) -> None:
        """With a `name` that identifies `logits`, later processes need not even trace it.

        A stored program is not `fusable`: the CPU's kernels cannot see into it.
        """
        self._logits, self._flops, self._name, self._fusable = logits, flops, name, fusable
        self._compiled: dict[int, Compiled] = {}
        self.compile_seconds = 0.0
        accelerated = hardware.on_accelerator()
        cores = ACCELERATOR_CORES * jax.local_device_count() if accelerated else hardware.cores()
        by_pixels = min(max(BATCH_PIXELS // (image_shape[0] * image_shape[1]), 8), 256)
        by_work = min(2 * LANE_FLOPS / max(flops, 1), 8 * by_pixels)  # to outweigh the dispatch
        self.batch_size = 2 ** int(math.log2(max(by_pixels, by_work))) * min(cores, 128)

    def __call__(self, weights: DeviceWeights, images: np.ndarray) -> np.ndarray:
        """The logits of uint8 images. The last batch is padded, and the padding's are dropped."""
        if len(images) == 1:
            return np.array(self._dispatch(weights, images))
        # A few small batches are cheaper than a large one that is mostly filling.
        small = len(images) <= self.batch_size // 2
        size = self.batch_size // 8 if small else self.batch_size
        results: list[Any] = []
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            if len(batch) < size:
                batch = np.pad(batch, ((0, size - len(batch)), (0, 0), (0, 0), (0, 0)))
            results.append(self._dispatch(weights, batch))
            if len(results) > 1:  # wait for the batch before, so that just one is ever queued
                results[-2] = np.asarray(results[-2])
        return np.concatenate(results)[: len(images)]

    def keeping_memory(self, images: int) -> AbstractContextManager[None]:
        """A context that keeps freed memory for reuse, if so many images make that worthwhile."""
        work = (images - self.batch_size) * self._flops
        return kept_memory() if work > KEEPING_FLOPS else nullcontext()

    def blocks(self, split: Split, classes: int, activity: str) -> Iterator[np.ndarray]:
        """The split's images, a bounded amount at a time, under a progress bar named `activity`."""
        size = self.block_size(split.store[0].size, classes)
        with progress(total=len(split), desc=activity, unit=" images") as bar:
            for start in range(0, len(split), size):
                images = split.images(slice(start, start + size))
                yield images
                bar.update(len(images))

    def block_size(self, image_bytes: int, classes: int) -> int:
        """Whole batches, but so few that neither their pixels nor their logits fill the memory."""
        batch_bytes = self.batch_size * max(image_bytes, 4 * classes)
        return self.batch_size * min(max(BLOCK_BYTES // batch_bytes, 1), 16)

    def _dispatch(self, weights: DeviceWeights, batch: np.ndarray) -> jax.Array:
        if len(batch) not in self._compiled:
            started = time.perf_counter()
            self._compiled[len(batch)] = self._compile(weights, batch)
            self.compile_seconds += time.perf_counter() - started
        prepare, finish, placement = self._compiled[len(batch)]
        return finish(weights.prepared(prepare, placement), batch)

    def _compile(self, weights: DeviceWeights, batch: np.ndarray) -> Compiled:
        placement = place(len(batch), self._flops)
        whole, divided = PartitionSpec(), PartitionSpec(AXIS)
        pixels = jax.device_put(batch, placement.sharding(AXIS))
        placed = placement.replicate(weights.on_host)

        def program(name: str, function: Any, arguments: Any, inputs: Any, output: Any) -> Any:
            mapped = jax.shard_map(
                function, mesh=placement.mesh, in_specs=inputs, out_specs=output, check_vma=False
            )
            if self._name is None:
                return compiled(mapped, arguments, placement)
            return cached_executable(
                (self._name, name, self._fusable, batch.shape), mapped, arguments, placement
            )

        machine = bridge.machine_for(placement) if self._fusable else None
        if machine is None:
            finish = program("logits", self._logits, (placed, pixels), (whole, divided), divided)
            return Compiled(dict, finish, placement)

        # The kernels want the weights transformed and packed, which is done once for all batches.
        @functools.cache
        def staged() -> Any:
            from cifar_jax.ops.cpu.fusion import fuse
            from cifar_jax.ops.jaxprs import Staged

            share = np.zeros((len(batch) // placement.count, *batch.shape[1:]), batch.dtype)
            fused = fuse(self._logits, machine._replace(differentiable=False))
            return Staged(fused, weights.on_host, share)

        bridge.register(machine.tile)
        prepare = program("prepare", lambda w: staged().prepare(w), (placed,), (whole,), whole)
        arguments = weights.prepared(prepare, placement), pixels
        finish = program(
            "finish", lambda *a: staged().finish(*a), arguments, (whole, divided), divided
        )
        return Compiled(prepare, finish, placement)
