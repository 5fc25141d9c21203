"""The optimiser: its learning-rate schedule, its parameter groups, and its constraints.

In optax an optimiser is a chain of small transformations, each of which turns gradients into
something nearer to the final update. Each group of parameters gets a chain of its own.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, path_aware_map
from jax import Array, lax

from cifar_jax.config import Config, ParameterGroup
from cifar_jax.errors import InputError
from cifar_jax.models.layers import NONNEGATIVE, READOUT
from cifar_jax.models.tracing.kernels import Kernels, path_name
from cifar_jax.training.muon import rescale_kernels, scale_by_orthogonalizing
from cifar_jax.training.plan import Plan

FROZEN, OTHERS = "(frozen)", "(others)"  # the names of two groups that the config does not list
MOST_RATE_GAIN = 1.5


def make_optimizer(config: Config, plan: Plan, kernels: Kernels) -> optax.GradientTransformation:
    """The config's optimiser. `kernels` says which parameters are for Muon and for weight decay."""
    groups, clip = parameter_groups(config), config.optimizer.clip_norm
    chains = {name: _chain(config, plan, group, kernels) for name, group in groups.items()}
    return optax.chain(
        optax.clip_by_global_norm(clip) if clip else optax.identity(),
        optax.partition(chains, lambda params: _group_names(groups, params)),
        keep_nonnegative(config.optimizer.projection),
    )


def _chain(
    config: Config, plan: Plan, group: ParameterGroup, kernels: Kernels
) -> optax.GradientTransformation:
    schedule, stop = rate_schedule(config, plan), _stop_step(group, plan)
    if stop == 0:
        return optax.set_to_zero()
    peak = peak_rate(config, plan, group.name) * group.rate_scale
    descend = optax.scale_by_learning_rate(lambda step: peak * schedule(step) * (step < stop))
    decay = optax.identity()
    if group.weight_decay:
        mask = _by_kind(kernels, True, False) if config.optimizer.decay_only_kernels else None
        decay = optax.add_decayed_weights(group.weight_decay, mask)
    adam = optax.scale_by_adam(b1=group.momentum, nesterov=group.nesterov)
    velocity = optax.trace(group.momentum, group.nesterov) if group.momentum else optax.identity()

    # Adam and AdamW differ only in whether the decay comes before Adam's scaling or after it.
    if group.name == "sgd":
        return optax.chain(decay, velocity, descend)
    if group.name == "adam":
        return optax.chain(decay, adam, descend)
    adamw = optax.chain(adam, decay, descend)
    if group.name == "adamw":
        return adamw
    rescale = optax.identity()
    if config.optimizer.rescale_kernels:
        rescale = rescale_kernels(kernels, plan.steps)
    muon = optax.chain(velocity, scale_by_orthogonalizing(kernels), decay, descend, rescale)
    return optax.partition({"muon": muon, "adamw": adamw}, _by_kind(kernels, "muon", "adamw"))


def _by_kind(kernels: Kernels, kernel: Any, other: Any) -> Callable[[Any], Any]:
    """Labels the parameters: one label for kernels, and one for biases, scales and embeddings."""
    return lambda params: jax.tree.map_with_path(
        lambda path, _: kernel if path_name(path) in kernels else other, params
    )


# The learning rate


def rate_schedule(config: Config, plan: Plan) -> optax.Schedule:
    """A function from a step to its learning rate, as a share of the peak."""
    options = config.optimizer
    warmup = min(plan.warmup_steps, plan.schedule_steps // 2)
    # The rate stays at its final value while the weights are averaged.
    averaged = round(config.train.average_last * plan.schedule_steps)
    falling = max(plan.schedule_steps - warmup - averaged, 1)

    if options.schedule == "constant":
        fall = optax.constant_schedule(1.0)
    elif options.schedule == "linear":
        fall = optax.linear_schedule(1.0, options.final_rate, falling)
    else:
        fall = optax.cosine_decay_schedule(1.0, falling, options.final_rate)
    rise = optax.linear_schedule(options.warmup_start, 1.0, max(warmup, 1))
    schedule = optax.join_schedules([rise, fall], [warmup])
    if options.step_per_epoch:
        return lambda step: schedule(step - step % plan.steps_per_epoch)
    return schedule


def peak_rate(config: Config, plan: Plan, optimizer: str) -> float:
    """The recipe's learning rate, scaled for a batch or a run length that it was not tuned at.

    More steps, or noisier ones, need a lower rate. SGD's must follow in proportion, which at a
    fixed number of epochs is the linear scaling rule. Adam's and Muon's steps have a fixed length,
    and need much less of a change.
    """
    options = config.optimizer
    ratio = plan.batch_size / (options.tuned_batch_size or plan.batch_size)
    ratio *= (options.tuned_steps or plan.steps) / plan.steps
    gain = min(ratio**0.5, MOST_RATE_GAIN)
    return options.learning_rate * gain ** (1 if optimizer == "sgd" else 0.25)


# Parameter groups


def parameter_groups(config: Config) -> dict[str, ParameterGroup]:
    """By name, in the order in which they claim parameters: frozen, the config's, the others."""
    options = config.optimizer
    default = ParameterGroup(
        "", 1.0, 1.0, options.name, options.weight_decay, options.momentum, options.nesterov
    )
    listed: dict[str, Mapping[str, Any]] = dict(sorted(options.groups.items())) | {OTHERS: {}}
    if config.model.freeze:
        listed = {FROZEN: {"match": config.model.freeze, "until": 0.0}} | listed
    return {name: dataclasses.replace(default, **changes) for name, changes in listed.items()}


def check_groups(config: Config, params: Any) -> None:
    """Raise `InputError` if a group's pattern matches none of the parameters."""
    paths = list(flatten_dict(params, sep="/"))
    for name, group in parameter_groups(config).items():
        if not any(re.search(group.match, path) for path in paths):
            key = "model.freeze" if name == FROZEN else f"optimizer.groups.{name}.match"
            raise InputError(
                f"{key} '{group.match}' matches no parameter; their paths run from {paths[0]} "
                f"to {paths[-1]} (--config.optimizer.groups={{}} drops a recipe's groups)"
            )


def stop_frozen_gradients(params: Any, config: Config, plan: Plan, step: int) -> Any:
    """The same parameters, but no gradient is computed for those that no longer learn by `step`."""
    groups = parameter_groups(config)

    def stop(name: str, array: Array) -> Array:
        return array if step < _stop_step(groups[name], plan) else lax.stop_gradient(array)

    return jax.tree.map(stop, _group_names(groups, params), params)


def _group_names(groups: dict[str, ParameterGroup], params: Any) -> Any:
    """`params`, with its group's name in place of each array."""

    def name_of(path: tuple[Any, ...], _: Any) -> str:
        return next(
            name for name, group in groups.items() if re.search(group.match, "/".join(path))
        )

    return path_aware_map(name_of, params)


def _stop_step(group: ParameterGroup, plan: Plan) -> int:
    """The first step at which the group no longer learns."""
    return round(group.until * plan.steps)


# The constraint of convex networks


def projected(params: Any, method: str) -> Any:
    """The parameters, with none below 0 among those that the network marks as non-negative.

    With the method `exp`, a negative w becomes exp(w - 5), which is small but can still learn. With
    `clip` it becomes 0. A readout layer is shifted instead, and loses nothing: adding one amount
    to a feature's weights for every class moves all logits alike, and leaves the softmax as it was.
    """

    def project(path: Any, weights: Array) -> Array:
        if not _is_marked(path):
            return weights
        if path[-1].key == READOUT:
            return weights - weights.min(axis=-1, keepdims=True)
        return jnp.where(weights < 0, jnp.exp(weights - 5) if method == "exp" else 0, weights)

    return jax.tree.map_with_path(project, params)


def keep_nonnegative(method: str) -> optax.GradientTransformation:
    """Changes the updates so that they end on `projected` parameters. It must end the chain."""

    def update(updates: Any, params: Any) -> Any:
        wanted = projected(optax.apply_updates(params, updates), method)
        return jax.tree.map_with_path(
            lambda path, update, old, new: new - old if _is_marked(path) else update,
            updates,
            params,
            wanted,
        )

    return optax.stateless(update)


def _is_marked(path: Any) -> bool:
    return path[-1].key.startswith(NONNEGATIVE)
