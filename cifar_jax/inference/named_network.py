"""Open a stored model's weights with the user's own code, in place of its stored program."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from cifar_jax.errors import InputError
from cifar_jax.inference import stablehlo
from cifar_jax.inference.module_program import first_misfit, module_program, weights_of
from cifar_jax.inference.program import Program
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.models.building import blueprint
from cifar_jax.models.structure import trace


def named_program(
    model: SavedModel, name: str | type, args: Mapping[str, Any] | None = None
) -> Program:
    """The forward pass of the network `name`, for this model's weights.

    `name` is what `model.name` takes, and its code is run, so it must come from the user and never
    from a stored file. `args` are the network's arguments; by default, those that the model holds.
    Raises InputError if the network cannot be loaded, or if the weights are not its own.
    """
    stored, classes = model.network, len(model.classes)
    module = blueprint(name, stored["args"] if args is None else args, stored["dropout"])(classes)
    wanted = weights_of(trace(module, model.image_shape, classes).variables)
    if misfit := first_misfit(model.weights, wanted):
        raise InputError(
            f"the model's weights do not fit {type(module).__name__}: {misfit}; name the network "
            f"that was trained, {stored['name']}, with the same arguments"
        )
    return module_program(module, stored["has_feature_map"])


def with_network(
    model: SavedModel, name: str | type, args: Mapping[str, Any] | None = None
) -> SavedModel:
    """The model, with its stored program made anew from `named_program`. No file is changed."""
    program = named_program(model, name, args)
    functions = stablehlo.serialize(program, model.weights, model.image_shape)
    return dataclasses.replace(model, stablehlo=functions)
