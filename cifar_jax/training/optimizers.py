"""The optimiser: one optax chain for each group of parameters."""

import re
from collections.abc import Callable
from typing import Any

import jax
import optax
from flax.traverse_util import flatten_dict, path_aware_map

from cifar_jax.config import ConfigDict
from cifar_jax.config.keys import GROUP_KEYS
from cifar_jax.errors import InputError
from cifar_jax.models.kernels import Kernels, path_name
from cifar_jax.training.constraints import keep_nonnegative
from cifar_jax.training.muon import rescale_kernels, scale_by_orthogonalizing
from cifar_jax.training.plan import Plan
from cifar_jax.training.schedules import rate_schedule

Group = dict[str, Any]  # a value for each of GROUP_KEYS
FROZEN, OTHERS = "(frozen)", "(others)"
MOST_RATE_GAIN = 1.5


def groups_of(config: ConfigDict) -> dict[str, Group]:
    """In the order that they claim parameters: frozen, the config's by name, the others."""
    inherited = {name: config.optimizer.get(name, key.default) for name, key in GROUP_KEYS.items()}
    groups = {FROZEN: {"match": config.model.freeze, "until": 0.0}} if config.model.freeze else {}
    groups |= dict(sorted(config.optimizer.groups.to_dict().items())) | {OTHERS: {}}
    return {name: inherited | group for name, group in groups.items()}


def group_labels(config: ConfigDict, params: Any) -> Any:
    """`params`, with its group's name in place of each array."""
    groups = groups_of(config)

    def label(path: tuple[Any, ...], _: Any) -> str:
        return next(
            name for name, group in groups.items() if re.search(group["match"], "/".join(path))
        )

    return path_aware_map(label, params)


def check_groups(config: ConfigDict, params: Any) -> None:
    paths = list(flatten_dict(params, sep="/"))
    for name, group in groups_of(config).items():
        if not any(re.search(group["match"], path) for path in paths):
            key = "model.freeze" if name == FROZEN else f"optimizer.groups.{name}.match"
            raise InputError(
                f"{key} '{group['match']}' matches no parameter; their paths run from {paths[0]} "
                f"to {paths[-1]} (--config.optimizer.groups={{}} drops a recipe's groups)"
            )


def last_step(group: Group, plan: Plan) -> int:
    """The first step at which the group no longer learns."""
    return round(group["until"] * plan.steps)


def make_optimizer(
    config: ConfigDict, plan: Plan, kernels: Kernels
) -> optax.GradientTransformation:
    """The config's optimiser. `kernels` says which parameters are for Muon and for weight decay."""
    chains = {
        name: _chain(config, plan, group, kernels) for name, group in groups_of(config).items()
    }
    clip = config.optimizer.clip_norm
    return optax.chain(
        optax.clip_by_global_norm(clip) if clip else optax.identity(),
        optax.partition(chains, lambda params: group_labels(config, params)),
        keep_nonnegative(config.optimizer.projection),
    )


def peak_rate(config: ConfigDict, plan: Plan, optimizer: str) -> float:
    """The recipe's rate, moved to suit a batch or a run length that it was not tuned at.

    More steps, or noisier ones, need a lower rate. SGD's must follow in proportion, which at a
    fixed number of epochs is the linear scaling rule; Adam's and Muon's steps have a fixed length,
    and need much less.
    """
    options = config.optimizer
    ratio = plan.batch_size / (options.tuned_batch_size or plan.batch_size)
    ratio *= (options.tuned_steps or plan.steps) / plan.steps
    return options.learning_rate * min(ratio**0.5, MOST_RATE_GAIN) ** (
        1 if optimizer == "sgd" else 0.25
    )


def _chain(
    config: ConfigDict, plan: Plan, group: Group, kernels: Kernels
) -> optax.GradientTransformation:
    name, momentum, nesterov = group["name"], group["momentum"], group["nesterov"]
    schedule, stop = rate_schedule(config, plan), last_step(group, plan)
    if stop == 0:
        return optax.set_to_zero()
    peak = peak_rate(config, plan, name) * group["rate_scale"]
    descend = optax.scale_by_learning_rate(lambda step: peak * schedule(step) * (step < stop))
    decay = optax.identity()
    if group["weight_decay"]:
        mask = _by_kind(kernels, True, False) if config.optimizer.decay_only_kernels else None
        decay = optax.add_decayed_weights(group["weight_decay"], mask)
    adam = optax.scale_by_adam(b1=momentum, nesterov=nesterov)
    velocity = optax.trace(momentum, nesterov) if momentum else optax.identity()

    if name == "sgd":
        return optax.chain(decay, velocity, descend)
    if name == "adam":
        return optax.chain(decay, adam, descend)
    adamw = optax.chain(adam, decay, descend)
    if name == "adamw":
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
