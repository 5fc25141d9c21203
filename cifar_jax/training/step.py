"""One training step: a pure function of one device's share of the batch."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from cifar_jax import ops
from cifar_jax.config import ConfigDict
from cifar_jax.data.augment import alternating_flips, augment, mix
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices.placement import AXIS
from cifar_jax.models import calling
from cifar_jax.models.kernels import Kernels
from cifar_jax.training import optimizers
from cifar_jax.training.accumulation import accumulated
from cifar_jax.training.averaging import averaged
from cifar_jax.training.balance import ClassBalance
from cifar_jax.training.constraints import projected
from cifar_jax.training.plan import Plan, Stage
from cifar_jax.training.state import Metrics, TrainState, new_state


@dataclass(frozen=True, eq=False)
class Task:
    """All that a step needs beside its state and its batch."""

    config: ConfigDict
    module: nn.Module
    kernels: Kernels
    plan: Plan
    balance: ClassBalance
    settings: dict[str, Any]  # for `ops`
    avoid_loops: bool = (
        False  # on a CPU, XLA's own convolution has a 30 times slower gradient there
    )

    @cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return optimizers.make_optimizer(self.config, self.plan, self.kernels)


def initial_state(
    task: Task, seed: Array, images: Array, statistics: dict[str, Array], given: calling.Variables
) -> TrainState:
    """`images` are for layers that start from the data; `given` weights replace fresh ones."""
    weights_key, training_key = jax.random.split(jax.random.key(seed))
    images = (images - statistics["mean"]) / statistics["std"]
    variables = calling.initialize(task.module, weights_key, images)
    variables = calling.overlaid(variables, given)
    variables["params"] = projected(variables["params"], task.config.optimizer.projection)
    averaging = task.config.train.average_last > 0
    return new_state(variables, statistics, training_key, task.optimizer, averaging)


def train_step(
    task: Task, stage: Stage, state: TrainState, batch: Batch
) -> tuple[TrainState, Metrics]:
    """Map it over the axis named AXIS, with `shard_map` or `pmap`. Each stage compiles apart."""
    axis_name = AXIS if lax.axis_size(AXIS) > 1 else None  # a lone device would copy to itself
    with ops.settings(axis_name=axis_name, **task.settings):
        run_key = jax.random.wrap_key_data(state.key)
        flip_key, steps_key = jax.random.split(run_key)
        *augment_keys, dropout_key = jax.random.split(jax.random.fold_in(steps_key, state.step), 3)
        images, targets = _augmented(task, stage, state, batch, flip_key, *augment_keys)

        backward = partial(_backward, task, stage, state.params)
        buffers, (gradients, loss, correct) = accumulated(
            backward, task.plan.pieces, task.avoid_loops
        )(state.buffers, images, targets, dropout_key)
        gradients, loss, correct = lax.pmean((gradients, loss, correct), axis_name or ())
        updates, optimizer = task.optimizer.update(gradients, state.optimizer, state.params)

    params = optax.apply_updates(state.params, updates)
    state = state.replace(step=state.step + 1, params=params, buffers=buffers, optimizer=optimizer)
    metrics = Metrics.single_from_model_output(loss=loss.astype(jnp.float32), correct=correct)
    return averaged(state, task.plan.steps, task.config.train.average_last), metrics


def _backward(
    task: Task, stage: Stage, params: Any, buffers: Any, images: Array, targets: Array, key: Array
) -> tuple[calling.Variables, tuple[Any, Array, Array]]:
    """The new buffers; and the gradient, the loss and the accuracy on these images."""

    def objective(params: Any) -> tuple[Array, tuple[Array, calling.Variables]]:
        variables = buffers | {"params": _without_resting(task, stage, params)}
        logits, updated, sown_loss = calling.train(task.module, variables, images, key)
        loss = task.balance.loss(logits, targets, task.config.train.label_smoothing)
        return loss if sown_loss is None else loss + sown_loss, (logits, updated)

    (loss, (logits, updated)), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    correct = (logits.argmax(axis=1) == targets.argmax(axis=1)).mean(dtype=jnp.float32)
    return updated, (gradients, loss, correct)


def _augmented(
    task: Task,
    stage: Stage,
    state: TrainState,
    batch: Batch,
    flip_key: Array,
    image_key: Array,
    mix_key: Array,
) -> tuple[Array, Array]:
    options, flips = task.config.augment, None
    if options.flip == "alternating":
        flips = alternating_flips(
            flip_key, batch.positions, state.step // task.plan.steps_per_epoch
        )
    images = augment(batch.images, image_key, options, state.statistics, flips)
    shape = (len(images), *stage.size, images.shape[-1])
    images = jax.image.resize(images, shape, "linear", antialias=False)
    targets = jax.nn.one_hot(batch.labels, len(task.balance.weights), dtype=images.dtype)
    return mix(images, targets, mix_key, options.mixup, options.cutmix)


def _without_resting(task: Task, stage: Stage, params: Any) -> Any:
    """Spare the backward pass those parameters that no longer learn in this stage."""
    groups, first = optimizers.groups_of(task.config), stage.steps.start

    def cut(label: str, array: Array) -> Array:
        return (
            array
            if first < optimizers.last_step(groups[label], task.plan)
            else lax.stop_gradient(array)
        )

    return jax.tree.map(cut, optimizers.group_labels(task.config, params), params)


def measure_statistics(task: Task, state: TrainState, images: Array) -> calling.Variables:
    """BatchNorm's statistics of these images alone, under the present weights."""
    with ops.settings(axis_name=AXIS, fresh_statistics=True, **task.settings):
        images = (images - state.statistics["mean"]) / state.statistics["std"]
        key = jax.random.wrap_key_data(state.key)
        return calling.train(task.module, state.variables, images, key).buffers["batch_stats"]
