"""Compile the training step, and run it on all the devices.

`jax.jit` turns the step's Python into one program for the device, and `jax.shard_map` gives each
device its share of the batch. Starting a program takes Python longer than a small step does, so one
call, a *dispatch*, runs a second or two of steps in a compiled loop.
"""

import functools
import math
import time
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec
from threadpoolctl import ThreadpoolController

from cifar_jax.config import Config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices import hardware
from cifar_jax.devices.compiling import compiled
from cifar_jax.devices.hardware import AXIS, place_training
from cifar_jax.devices.memory import return_unused_memory
from cifar_jax.models import calling
from cifar_jax.models.tracing.structure import Structure
from cifar_jax.objective import Objective
from cifar_jax.ops.cpu.bridge import machine_for
from cifar_jax.training.optimizers import peak_rate, rate_schedule
from cifar_jax.training.plan import Plan, Stage
from cifar_jax.training.state import TrainState, initial_state
from cifar_jax.training.step import Task, train_step

# The size of a dispatch, on a CPU (False) and on an accelerator (True): 1 to 3 seconds of work.
DISPATCH_FLOPS = {False: 4e11, True: 4e13}  # in the forward passes
DISPATCH_BYTES = {False: 16 << 20, True: 256 << 20}  # of images
SAMPLE_PIXELS = 5000 * 32 * 32  # in the sample from which some layers take their first values
RECALIBRATION_BATCHES = 8
TIDYING_SECONDS = 20.0
WHOLE = PartitionSpec()  # Every device has the whole of such an argument.


class Engine:
    """One network's compiled programs. They suit any seed and any data of the same size."""

    def __init__(
        self, config: Config, structure: Structure, objective: Objective, plan: Plan
    ) -> None:
        mixes = structure.batch_mixing.in_training
        self.plan, self.structure = plan, structure
        self.placement = place_training(plan.microbatch_size, structure.flops, mixes)
        if mixes and self.placement.count > 1:
            notice(
                "this network combines the images of a batch in training, and will see "
                f"{plan.microbatch_size // self.placement.count} at a time: one device's share"
            )
        accelerated = hardware.on_accelerator()
        machine = machine_for(self.placement, config.train.precision)
        self.task = Task(
            config,
            structure.module,
            objective,
            plan,
            structure.kernels,
            half_activations=accelerated and config.train.precision != "float32",
            machine=machine,
            avoid_loops=not accelerated and structure.has_xla_convolution,
        )
        self.compile_seconds = 0.0
        self._programs: dict[Hashable, Callable[..., Any]] = {}

    def initial_state(
        self,
        seed: int,
        train: Split,
        statistics: dict[str, np.ndarray],
        pretrained: calling.Variables,
    ) -> TrainState:
        """The state at step 0, as NumPy arrays. See `state.initial_state`."""
        count = max(SAMPLE_PIXELS // math.prod(train.store.shape[1:3]), 1)
        starts_from_data = "constants" in self.structure.variables
        images = _sample(train, seed, count if starts_from_data else min(count, 256))
        make = functools.partial(
            initial_state, self.task.config, self.task.module, self.task.optimizer
        )
        arguments = np.uint32(seed), images, statistics, pretrained
        return to_host(
            self._program(("initial", len(images)), make, arguments, once=True)(*arguments)
        )

    def to_devices(self, state: TrainState) -> TrainState:
        """A copy of the state on every device."""
        return self.placement.replicate(to_host(state))

    def train_steps(
        self, state: TrainState, batches: Batch, steps: range
    ) -> tuple[TrainState, float]:
        """The state after these steps, and the mean loss of the epoch so far.

        `batches` has a leading axis for the steps. The given state is *donated*: the new one takes
        over its memory, so it must not be used again.
        """
        stage, arguments = self.plan.stage_of(steps.start), (state, batches, np.int32(len(steps)))
        program = self._program(stage, self.dispatch(stage), arguments, donate=(0,))
        # Where a step calls LAPACK, its idle threads would spin on the other devices' cores.
        with self._thread_pools.limit(limits=1 if self.placement.single_cores else None):
            state, loss = program(*arguments)
            loss = float(loss)  # JAX works in the background. Asking for a value waits for it.
        return_unused_memory(pause=TIDYING_SECONDS)
        return state, loss

    def dispatch(
        self, stage: Stage
    ) -> Callable[[TrainState, Batch, Array], tuple[TrainState, Array]]:
        """The function that `train_steps` compiles. Each image size needs one of its own."""

        def run(state: TrainState, batches: Batch, count: Array) -> tuple[TrainState, Array]:
            def one_step(index: Array | int, state: TrainState) -> TrainState:
                starts_epoch = state.step % self.plan.steps_per_epoch == 0
                batch = jax.tree.map(lambda x: x[index], batches)
                state, metrics = train_step(self.task, stage, state, batch)
                choose = functools.partial(lax.select, starts_epoch)
                return state.replace(
                    metrics=jax.tree.map(choose, metrics, state.metrics.merge(metrics))
                )

            # `count` is an argument, so a shorter last dispatch needs no program of its own.
            is_single = self.steps_per_dispatch == 1
            state = one_step(0, state) if is_single else lax.fori_loop(0, count, one_step, state)
            return state, state.metrics.compute()["loss"]

        return self._on_all_devices(run, WHOLE, PartitionSpec(None, AXIS), WHOLE)

    def recalibrate_batch_norm(
        self, state: TrainState, step: int, train: Split, seed: int
    ) -> TrainState:
        """Measure BatchNorm's statistics afresh, if their running averages are still too young.

        Early in a run those still hold a share of their initial 0 and 1, and of weights that are
        long gone, so validation would underrate the network.
        """
        if self.structure.norm_momentum**step < 1e-4:
            return state

        def measure(state: TrainState, images: Array) -> calling.Variables:
            with self.task.op_settings(axis_name=AXIS, fresh_statistics=True):
                images = (images - state.statistics["mean"]) / state.statistics["std"]
                key = jax.random.wrap_key_data(state.key)
                output = calling.train(self.task.module, state.variables, images, key)
            return output.buffers["batch_stats"]

        size, measured = self.plan.microbatch_size, []
        images = _sample(train, seed, RECALIBRATION_BATCHES * self.plan.batch_size)
        mapped = self._on_all_devices(measure, WHOLE, PartitionSpec(AXIS))
        for batch in images[: len(images) // size * size].reshape(-1, size, *images.shape[1:]):
            arguments = state, self.placement.put(batch, AXIS)
            measured.append(jax.device_get(self._program("measure", mapped, arguments)(*arguments)))
        mean = jax.tree.map(lambda *each: np.mean(each, axis=0), *measured)
        return state.replace(
            buffers=state.buffers | {"batch_stats": self.placement.replicate(mean)}
        )

    @functools.cached_property
    def learning_rates(self) -> list[float]:
        """The learning rate at each epoch's first step, for the history."""
        config, plan = self.task.config, self.plan
        steps = np.arange(plan.epochs, dtype=np.int32) * plan.steps_per_epoch
        schedule = self._program(
            "rates", jax.vmap(rate_schedule(config, plan)), (steps,), once=True
        )
        peak = peak_rate(config, plan, config.optimizer.name)
        return [float(f"{peak * share:.6g}") for share in schedule(steps).tolist()]

    @functools.cached_property
    def steps_per_dispatch(self) -> int:
        """It depends on the config and the kind of device, and never on the clock."""
        accelerated, plan = hardware.on_accelerator(), self.plan
        if self.task.avoid_loops:
            return 1
        by_time = DISPATCH_FLOPS[accelerated] / (plan.batch_size * max(self.structure.flops, 1))
        by_memory = DISPATCH_BYTES[accelerated] / (plan.batch_size * self.structure.image.size)
        dispatches = math.ceil(plan.steps_per_epoch / max(int(min(by_time, by_memory)), 1))
        return math.ceil(plan.steps_per_epoch / dispatches)

    def _on_all_devices(
        self, function: Callable[..., Any], *inputs: PartitionSpec
    ) -> Callable[..., Any]:
        """`inputs` says for each argument along which axis, if any, the devices divide it."""

        def at_precision(*arguments: Any) -> Any:
            is_exact = self.task.config.train.precision == "float32"
            with jax.default_matmul_precision("float32" if is_exact else None):
                return function(*arguments)

        # `check_vma=False` keeps each device's gradients apart until the step's own `pmean`.
        mesh = self.placement.mesh
        return jax.shard_map(
            at_precision, mesh=mesh, in_specs=inputs, out_specs=WHOLE, check_vma=False
        )

    def _program(
        self, name: Hashable, function: Callable[..., Any], arguments: tuple[Any, ...], **how: Any
    ) -> Callable[..., Any]:
        """`function`, compiled for such arguments the first time that `name` is asked for."""
        if name not in self._programs:
            jax.block_until_ready(arguments)  # or the work in the queue would count as compiling
            started = time.perf_counter()
            self._programs[name] = compiled(function, arguments, self.placement, **how)
            self.compile_seconds += time.perf_counter() - started
        return self._programs[name]

    @functools.cached_property
    def _thread_pools(self) -> ThreadpoolController:
        """Those of the libraries that are loaded once the step is compiled."""
        return ThreadpoolController().select(user_api="blas")


def to_host(state: TrainState) -> TrainState:
    """A NumPy copy. On a CPU, a mere view would keep the next dispatch from reusing the memory."""
    return jax.tree.map(np.array, state)


def _sample(train: Split, seed: int, count: int) -> np.ndarray:
    return train.images(np.random.default_rng(seed).permutation(len(train))[:count])
