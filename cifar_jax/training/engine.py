"""The step, compiled: mapped over the devices, many steps a dispatch, its state donated."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.normalization import pixel_statistics
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices import hardware
from cifar_jax.devices.compiling import compiled
from cifar_jax.devices.placement import AXIS, place
from cifar_jax.models import calling
from cifar_jax.models.graph import CONVOLUTION, cpu_primitives
from cifar_jax.models.structure import Structure
from cifar_jax.training.plan import Plan, Stage
from cifar_jax.training.state import TrainState
from cifar_jax.training.step import Task, initial_state, measure_statistics, train_step

DISPATCH_FLOPS = {False: 4e11, True: 4e13}  # forward, by whether on an accelerator: 1 to 3 seconds
DISPATCH_BYTES = {False: 16 << 20, True: 256 << 20}  # of images
SAMPLE_PIXELS = 5000 * 32 * 32  # that layers which start from the data get to see
SETTLING_BATCHES = 8
WHOLE = PartitionSpec()


class Engine:
    def __init__(
        self,
        config: ConfigDict,
        module: nn.Module,
        structure: Structure,
        train: Split,
        classes: int,
    ) -> None:
        self.plan = Plan.of(config, len(train), train.store.shape[1:])
        self.placement = place(self.plan.batch_size, structure.flops)
        if self.placement.count < jax.local_device_count():
            notice(
                f"a batch of {self.plan.batch_size} does not divide among "
                f"{jax.local_device_count()} devices, so {self.placement.count} of them train"
            )
        settings = precision_settings(config.train.precision) | {
            "chunked": self.placement.single_cores
        }
        weights = _class_weights(train.labels, classes, config.data.balance == "weights")
        self.task = Task(config, module, self.plan, weights, settings)
        self.compile_seconds = 0.0
        self._structure, self._train = structure, train
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def initial_state(self, given: calling.Variables, statistics: Any = None) -> TrainState:
        """On the host."""
        train, config = self._train, self.task.config
        count = max(SAMPLE_PIXELS // math.prod(train.store.shape[1:3]), 1)
        sample = self._sample(count if "constants" in self._structure.variables else 1)
        statistics = statistics or pixel_statistics(train, config.data.normalize)
        arguments = np.uint32(config.seed), sample, statistics, given
        state = self._run(
            "initial", functools.partial(initial_state, self.task), *arguments, once=True
        )
        return jax.tree.map(np.array, state)

    @functools.cached_property
    def steps_per_dispatch(self) -> int:
        """It depends on the config and the kind of device, never on the clock."""
        accelerated, plan = hardware.on_accelerator(), self.plan
        if not accelerated and self._has_xla_convolution():
            return 1  # its gradient is 30 times slower inside a loop
        by_time = DISPATCH_FLOPS[accelerated] / (plan.batch_size * max(self._structure.flops, 1))
        by_memory = DISPATCH_BYTES[accelerated] / (plan.batch_size * self._train.store[0].size)
        dispatches = math.ceil(plan.steps_per_epoch / max(int(min(by_time, by_memory)), 1))
        return math.ceil(plan.steps_per_epoch / dispatches)

    def advance(self, state: TrainState, block: Batch, span: range) -> tuple[TrainState, float]:
        """Take the steps of `span`, which uses `state` up. Also gives the epoch's loss so far."""
        stage = self.plan.stage_of(span.start)
        steps = self._mapped(
            functools.partial(self._steps, stage), WHOLE, PartitionSpec(None, AXIS), WHOLE
        )
        state, loss = self._run(stage, steps, state, block, np.int32(len(span)), donate=(0,))
        return state, float(loss)

    def settle(self, state: TrainState, step: int) -> TrainState:
        """Measure BatchNorm's statistics afresh while their running averages are still too young.

        Until then they hold a share of their initial 0 and 1, and of weights long left behind.
        """
        if self._structure.norm_momentum**step < 1e-4:
            return state
        images, size = self._sample(SETTLING_BATCHES * self.plan.batch_size), self.plan.batch_size
        measure = self._mapped(
            functools.partial(measure_statistics, self.task), WHOLE, PartitionSpec(AXIS)
        )
        measured = [
            jax.device_get(
                self._run(
                    "settle", measure, state, jax.device_put(batch, self.placement.sharding(AXIS))
                )
            )
            for batch in images[: len(images) // size * size].reshape(-1, size, *images.shape[1:])
        ]
        mean = self.placement.replicate(
            jax.tree.map(lambda *each: np.mean(each, axis=0), *measured)
        )
        return state.replace(buffers=state.buffers | {"batch_stats": mean})

    def _steps(
        self, stage: Stage, state: TrainState, block: Batch, count: Array
    ) -> tuple[TrainState, Array]:
        def one(index: Array | int, state: TrainState) -> TrainState:
            new_epoch = state.step % self.plan.steps_per_epoch == 0
            state, metrics = train_step(
                self.task, stage, state, jax.tree.map(lambda x: x[index], block)
            )
            merged = state.metrics.merge(metrics)
            return state.replace(
                metrics=jax.tree.map(functools.partial(lax.select, new_epoch), metrics, merged)
            )

        # The count is traced, so a short last dispatch needs no compile of its own.
        state = (
            one(0, state) if self.steps_per_dispatch == 1 else lax.fori_loop(0, count, one, state)
        )
        return state, state.metrics.compute()["loss"]

    def _mapped(self, function: Callable[..., Any], *inputs: PartitionSpec) -> Callable[..., Any]:
        def training(*arguments: Any) -> Any:
            exact = self.task.settings["precision"] == "float32"
            with jax.default_matmul_precision("float32" if exact else None):
                return function(*arguments)

        # With `check_vma`, JAX would sum the gradients over the devices before the step does.
        mesh = self.placement.mesh
        return jax.shard_map(training, mesh=mesh, in_specs=inputs, out_specs=WHOLE, check_vma=False)

    def _run(self, name: Any, function: Callable[..., Any], *arguments: Any, **how: Any) -> Any:
        if name not in self._compiled:
            jax.block_until_ready(arguments)  # or the work in the queue would count as compiling
            started = time.perf_counter()
            self._compiled[name] = compiled(function, arguments, self.placement, **how)
            self.compile_seconds += time.perf_counter() - started
        return self._compiled[name](*arguments)

    def _sample(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(self.task.config.seed)
        return self._train.images(rng.permutation(len(self._train))[:count])

    def _has_xla_convolution(self) -> bool:
        images = jax.ShapeDtypeStruct((1, *self._train.store.shape[1:]), np.float32)
        infer = jax.make_jaxpr(functools.partial(calling.infer, self.task.module))
        return CONVOLUTION in cpu_primitives(infer(self._structure.variables, images).jaxpr)


def precision_settings(precision: str) -> dict[str, Any]:
    if precision == "auto" and not hardware.gains_from_bfloat16():
        precision = "float32"
    return {
        "precision": precision,
        "half_activations": precision != "float32" and hardware.on_accelerator(),
    }


def _class_weights(labels: np.ndarray, classes: int, balanced: bool) -> np.ndarray:
    """They average 1 over the images, so the loss keeps its scale."""
    counts = np.bincount(labels, minlength=classes)
    weights = len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    return (weights if balanced else np.ones(classes)).astype(np.float32)
