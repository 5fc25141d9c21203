"""One training step: augment a batch, compute the loss and its gradient, and update the weights.

In JAX a step changes nothing in place. It takes the state, and returns a new one. It is written for
one device's share of the batch; `engine.py` compiles it and runs it on all the devices at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from cifar_jax import ops
from cifar_jax.config import Config
from cifar_jax.data.augment import alternating_flips, augment, mix, resized
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices.hardware import AXIS
from cifar_jax.models import calling
from cifar_jax.models.calling import Variables
from cifar_jax.models.tracing.kernels import Kernels
from cifar_jax.objective import Objective
from cifar_jax.ops.cpu.plan import Machine
from cifar_jax.training import optimizers
from cifar_jax.training.plan import Plan, Stage
from cifar_jax.training.state import Metrics, TrainState, average_weights


@dataclass(frozen=True, eq=False)
class Task:
    """All that stays the same from step to step. It is compiled into the step as constants."""

    config: Config
    module: nn.Module
    objective: Objective
    plan: Plan
    kernels: Kernels  # which of the parameters are kernels, as weight decay and Muon must know
    half_activations: bool = False  # Feature maps are bfloat16, as suits an accelerator.
    machine: Machine | None = None  # On a CPU, what the fused kernels must know of it.
    # XLA's own convolution has a 30 times slower gradient inside a compiled loop on a CPU.
    avoid_loops: bool = False

    @cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return optimizers.make_optimizer(self.config, self.plan, self.kernels)

    def op_settings(self, **more: Any) -> Any:
        """A context in which the layers use this task's precision and suit its devices."""
        return ops.settings(half_activations=self.half_activations, machine=self.machine, **more)


def loss_fn(
    params: Any,
    buffers: Variables,
    images: Array,
    targets: Array,
    key: Array,
    task: Task,
    stage: Stage,
) -> tuple[Array, tuple[Variables, Array]]:
    """The loss on some images. Also gives BatchNorm's updated statistics, and the accuracy.

    JAX differentiates a function with respect to its first argument, so the parameters come first.
    """
    params = optimizers.stop_frozen_gradients(params, task.config, task.plan, stage.steps.start)
    output = calling.train(task.module, buffers | {"params": params}, images, key)
    loss = task.objective.loss(output.logits, targets)
    if output.sown_loss is not None:  # a loss of the network's own, from `self.sow("losses", ...)`
        loss += output.sown_loss
    return loss, (output.buffers, task.objective.accuracy(output.logits, targets))


def train_step(
    task: Task, stage: Stage, state: TrainState, batch: Batch
) -> tuple[TrainState, Metrics]:
    """The state after learning from one batch, and that batch's loss and accuracy.

    Map it over the axis named `AXIS`, with `jax.shard_map` or `jax.pmap`.
    """
    axis_name = AXIS if lax.axis_size(AXIS) > 1 else None  # One device has nobody to talk to.
    with task.op_settings(axis_name=axis_name):
        keys = step_keys(state)
        images, targets = prepare_batch(task, stage, state, batch, keys)

        # This is PyTorch's `loss.backward()`: a function that gives the gradients beside the loss.
        grad_fn = jax.value_and_grad(partial(loss_fn, task=task, stage=stage), has_aux=True)
        if task.plan.microbatches > 1:
            grad_fn = accumulated(grad_fn, task.plan.microbatches, unroll=task.avoid_loops)
        (loss, (buffers, accuracy)), gradients = grad_fn(
            state.params, state.buffers, images, targets, keys.dropout
        )

        # Each device has seen its own share of the batch, so take the mean over them all.
        # With one device there is no axis to name, and the mean over `()` changes nothing.
        gradients, loss, accuracy = lax.pmean((gradients, loss, accuracy), axis_name or ())

        # And this is `optimizer.step()`.
        updates, optimizer = task.optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)

    state = state.replace(step=state.step + 1, params=params, buffers=buffers, optimizer=optimizer)
    state = average_weights(state, task.plan.steps, task.config.train.average_last)
    return state, Metrics.single_from_model_output(loss=loss.astype(jnp.float32), correct=accuracy)


class StepKeys(NamedTuple):
    """JAX has no global random state: each random choice is made from a key of its own."""

    flips: Array  # the same at every step, so that each image's flips can alternate
    augment: Array
    mix: Array
    dropout: Array


def step_keys(state: TrainState) -> StepKeys:
    """They follow from the seed and the step alone, so a resumed run makes the same choices."""
    flips, steps = jax.random.split(jax.random.wrap_key_data(state.key))
    return StepKeys(flips, *jax.random.split(jax.random.fold_in(steps, state.step), 3))


def prepare_batch(
    task: Task, stage: Stage, state: TrainState, batch: Batch, keys: StepKeys
) -> tuple[Array, Array]:
    """From bytes and class numbers to augmented, standardised images and their targets."""
    options, flips = task.config.augment, None
    if options.flip == "alternating":
        epoch = state.step // task.plan.steps_per_epoch
        flips = alternating_flips(keys.flips, batch.positions, epoch)
    images = augment(batch.images, keys.augment, options, state.statistics, flips)
    images = resized(images, stage.size)  # smaller early on, with `augment.sizes`
    targets = task.objective.targets(batch.labels, images.dtype)
    return mix(images, targets, keys.mix, options.mixup, options.cutmix)


def accumulated(grad_fn: Callable[..., Any], microbatches: int, unroll: bool) -> Callable[..., Any]:
    """Gradient accumulation: `grad_fn` on one microbatch after another, to save memory.

    Microbatch i has every n-th image from the i-th on, so it is the same on any number of devices.
    BatchNorm sees one microbatch at a time.
    """

    def in_turn(params: Any, buffers: Variables, images: Array, targets: Array, key: Array) -> Any:
        def one(buffers: Variables, *microbatch: Array) -> tuple[Variables, Any]:
            (loss, (buffers, accuracy)), gradients = grad_fn(params, buffers, *microbatch)
            return buffers, (gradients, loss, accuracy)

        def add(carry: tuple[Variables, Any], microbatch: tuple[Array, ...]) -> tuple[Any, None]:
            # Without the barrier, XLA would be free to run unrolled microbatches side by side.
            (buffers, means), microbatch = lax.optimization_barrier((carry, microbatch))
            buffers, new = one(buffers, *microbatch)
            return (buffers, jax.tree.map(lambda a, b: a + b / microbatches, means, new)), None

        dealt = [
            x.reshape(-1, microbatches, *x.shape[1:]).swapaxes(0, 1) for x in (images, targets)
        ]
        shapes = jax.eval_shape(one, buffers, dealt[0][0], dealt[1][0], key)[1]
        start = buffers, jax.tree.map(jnp.zeros_like, shapes)
        inputs = (*dealt, jax.random.split(key, microbatches))
        (buffers, (gradients, loss, accuracy)), _ = lax.scan(add, start, inputs, unroll=unroll)
        return (loss, (buffers, accuracy)), gradients

    return in_turn
