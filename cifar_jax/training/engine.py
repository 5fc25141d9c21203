"""The step, compiled: mapped over the devices, many steps a dispatch, its state donated."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec
from threadpoolctl import ThreadpoolController

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.normalization import pixel_statistics
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices import hardware
from cifar_jax.devices.compiling import compiled
from cifar_jax.devices.placement import AXIS, place_training
from cifar_jax.models import calling
from cifar_jax.models.structure import Structure
from cifar_jax.training.balance import ClassBalance
from cifar_jax.training.optimizers import peak_rate
from cifar_jax.training.plan import Plan, Stage
from cifar_jax.training.schedules import rate_schedule
from cifar_jax.training.state import TrainState
from cifar_jax.training.step import (
    Task,
    initial_state,
    measure_statistics,
    train_step,
)

DISPATCH_FLOPS = {False: 4e11, True: 4e13}  # forward, by whether on an accelerator: 1 to 3 seconds
DISPATCH_BYTES = {False: 16 << 20, True: 256 << 20}  # of images
SAMPLE_PIXELS = 5000 * 32 * 32  # that layers which start from the data get to see
SETTLING_BATCHES = 8
WHOLE = PartitionSpec()


class Engine:
    def __init__(
        self, config: ConfigDict, structure: Structure, train: Split, classes: int
    ) -> None:
        self.plan = Plan.of(config, len(train), train.store.shape[1:])
        mixes = structure.batch_mixing.in_training
        self.placement = place_training(self.plan.piece_size, structure.flops, mixes)
        if mixes and self.placement.count > 1:
            notice(
                "this network combines the images of a batch in training, and will see "
                f"{self.plan.piece_size // self.placement.count} at a time: one device's share"
            )
        settings = precision_settings(config.train.precision) | {
            "chunked": self.placement.single_cores
        }
        balance = ClassBalance.of(config.data.balance, train.labels, classes)
        avoid_loops = not hardware.on_accelerator() and structure.has_xla_convolution
        self.task = Task(
            config, structure.module, structure.kernels, self.plan, balance, settings, avoid_loops
        )
        self.compile_seconds = 0.0
        self._structure, self._train = structure, train
        self.compiled: dict[Any, Any] = {}  # engines of one network and signature can share it

    @property
    def signature(self) -> Any:
        """All that the compiled code depends on, beside the network. The seed is not part of it."""
        config = self.task.config
        groups = [config[name].to_dict() for name in ("augment", "optimizer", "train")]
        data = config.data.normalize, self.task.balance, len(self._sample_for_init)
        return groups, data, self.plan

    def initial_state(self, given: calling.Variables, statistics: Any = None) -> TrainState:
        """On the host."""
        config = self.task.config
        statistics = statistics or pixel_statistics(self._train, config.data.normalize)
        arguments = np.uint32(config.seed), self._sample_for_init, statistics, given
        state = self._run(
            "initial", functools.partial(initial_state, self.task), *arguments, once=True
        )
        return jax.tree.map(np.array, state)

    @functools.cached_property
    def rates(self) -> list[float]:
        """The learning rate at each epoch's first step."""
        config, plan = self.task.config, self.plan
        firsts = np.arange(plan.epochs, dtype=np.int32) * plan.steps_per_epoch
        shares = self._run("rates", jax.vmap(rate_schedule(config, plan)), firsts, once=True)
        peak = peak_rate(config, plan, config.optimizer.name)
        return [float(f"{peak * share:.6g}") for share in shares.tolist()]

    @functools.cached_property
    def steps_per_dispatch(self) -> int:
        """It depends on the config and the kind of device, never on the clock."""
        accelerated, plan = hardware.on_accelerator(), self.plan
        if self.task.avoid_loops:
            return 1
        by_time = DISPATCH_FLOPS[accelerated] / (plan.batch_size * max(self._structure.flops, 1))
        by_memory = DISPATCH_BYTES[accelerated] / (plan.batch_size * self._train.store[0].size)
        dispatches = math.ceil(plan.steps_per_epoch / max(int(min(by_time, by_memory)), 1))
        return math.ceil(plan.steps_per_epoch / dispatches)

    def advance(self, state: TrainState, block: Batch, span: range) -> tuple[TrainState, float]:
        """Take the steps of `span`, which uses `state` up. Also gives the epoch's loss so far."""
        stage, count = self.plan.stage_of(span.start), np.int32(len(span))
        steps = self._ready(stage, self.dispatch(stage), state, block, count, donate=(0,))
        # Where a step calls LAPACK, its idle threads would spin on the other lanes' cores.
        with self._thread_pools.limit(limits=1 if self.placement.single_cores else None):
            state, loss = steps(state, block, count)
            return state, float(loss)

    def dispatch(self, stage: Stage) -> Callable[[TrainState, Batch, Any], Any]:
        """What is compiled: so many steps of a block, on all devices."""
        steps = functools.partial(self._steps, stage)
        return self._mapped(steps, WHOLE, PartitionSpec(None, AXIS), WHOLE)

    def settle(self, state: TrainState, step: int) -> TrainState:
        """Measure BatchNorm's statistics afresh while their running averages are still too young.

        Until then they hold a share of their initial 0 and 1, and of weights long left behind.
        """
        if self._structure.norm_momentum**step < 1e-4:
            return state
        size = self.plan.piece_size
        images = self._sample(SETTLING_BATCHES * self.plan.batch_size)
        measure = self._mapped(
            functools.partial(measure_statistics, self.task), WHOLE, PartitionSpec(AXIS)
        )
        batches = images[: len(images) // size * size].reshape(-1, size, *images.shape[1:])
        measured = [
            jax.device_get(self._run("settle", measure, state, self.placement.put(batch, AXIS)))
            for batch in batches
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
        return self._ready(name, function, *arguments, **how)(*arguments)

    def _ready(self, name: Any, function: Callable[..., Any], *arguments: Any, **how: Any) -> Any:
        if name not in self.compiled:
            jax.block_until_ready(arguments)  # or the work in the queue would count as compiling
            started = time.perf_counter()
            self.compiled[name] = compiled(function, arguments, self.placement, **how)
            self.compile_seconds += time.perf_counter() - started
        return self.compiled[name]

    @functools.cached_property
    def _thread_pools(self) -> ThreadpoolController:
        """Those of the libraries that are loaded once the step is compiled."""
        return ThreadpoolController().select(user_api="blas")

    def _sample(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(self.task.config.seed)
        return self._train.images(rng.permutation(len(self._train))[:count])

    @functools.cached_property
    def _sample_for_init(self) -> np.ndarray:
        count = max(SAMPLE_PIXELS // math.prod(self._train.store.shape[1:3]), 1)
        return self._sample(count if "constants" in self._structure.variables else min(count, 256))


def precision_settings(precision: str) -> dict[str, Any]:
    if precision == "auto" and not hardware.gains_from_bfloat16():
        precision = "float32"
    return {
        "precision": precision,
        "half_activations": precision != "float32" and hardware.on_accelerator(),
    }
