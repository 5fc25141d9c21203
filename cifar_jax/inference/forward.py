"""The forward pass of a Flax module: the one that validation, testing and `predict` all run."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from cifar_jax.errors import InputError
from cifar_jax.inference.runner import Program, Weights
from cifar_jax.models import calling
from cifar_jax.models.building import BUILT_IN, model_factory
from cifar_jax.models.layers import Dense

LINEAR = nn.Dense, Dense
NEEDS_A_HEAD = "they are the input of a last `nn.Dense`, which has one output for each class"


def weights_of(variables: calling.Variables, statistics: dict[str, Any] | None = None) -> Weights:
    """By path. Names are quoted, since some of Flax's own hold a slash."""
    flat = flatten_dict(variables | {"preprocessing": statistics or {}})
    return {"/".join(quote(name, safe="") for name in path): array for path, array in flat.items()}


def variables_of(weights: Weights) -> calling.Variables:
    return unflatten_dict({tuple(map(unquote, path.split("/"))): w for path, w in weights.items()})


def first_misfit(given: Weights, wanted: Weights) -> str | None:
    """In words, the first of the network's weights whose shapes differ; None if all of them fit."""
    for path in sorted(given | wanted):
        theirs, ours = (part[path].shape if path in part else "absent" for part in (given, wanted))
        if ours != theirs and not path.startswith("preprocessing/"):
            return f"{path} is {theirs} there and {ours} here"
    return None


def built_in_module(name: str, args: Mapping[str, Any], classes: int) -> nn.Module:
    """A stored model can name a built-in network, but never code to import."""
    if name not in BUILT_IN:
        raise InputError(f"the model needs a network '{name}'; upgrade cifar-jax")
    return model_factory(name, args, dropout=0.0)(classes)


def module_outputs(module: nn.Module) -> Callable[[Weights, Array], tuple[Array, Array]]:
    """The forward pass that gives both the logits and the features, which are the head's input.

    The head is the last linear layer whose output has the shape of the logits. If the network has
    none, tracing the function raises InputError.
    """
    forward = module_program(module, has_feature_map=False).logits

    def logits_and_features(weights: Weights, pixels: Array) -> tuple[Array, Array]:
        inputs: dict[tuple[int, ...], Array] = {}  # by the shape of the layer's output

        def tap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output = call(*args, **kwargs)
            if context.method_name == "__call__" and isinstance(context.module, LINEAR):
                inputs[output.shape] = [*args, *kwargs.values()][0]
            return output

        with nn.intercept_methods(tap):
            logits = forward(weights, pixels)
        if logits.shape not in inputs:
            raise InputError(f"{type(module).__name__} has no features: {NEEDS_A_HEAD}")
        return logits, inputs[logits.shape].astype(jnp.float32)

    return logits_and_features


def module_program(module: nn.Module, has_feature_map: bool) -> Program:
    def logits(weights: Weights, pixels: Array) -> Array:
        variables = variables_of(weights)
        statistics = variables.pop("preprocessing")
        images = (pixels.astype(jnp.float32) - statistics["mean"]) / statistics["std"]
        with jax.default_matmul_precision("float32"):  # accelerators would round the products
            return calling.infer(module, variables, images)

    def feature_gradients(weights: Weights, pixels: Array, classes: Array) -> tuple[Array, Array]:
        def with_maps(nudges: dict[int, Array]) -> tuple[Array, list[Array]]:
            maps: list[Array] = []

            def tap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
                output = call(*args, **kwargs)
                if context.method_name == "__call__" and is_map(getattr(output, "shape", ())[1:]):
                    output = output + nudges.get(len(maps), 0)
                    maps.append(output)
                return output

            with nn.intercept_methods(tap):
                scores = logits(weights, pixels)
            return (scores * jax.nn.one_hot(classes, scores.shape[1])).sum(), maps

        shapes = jax.eval_shape(with_maps, {})[1]
        last = len(shapes) - 1
        gradients, maps = jax.grad(with_maps, has_aux=True)({last: jnp.zeros_like(shapes[last])})
        return maps[last], gradients[last]

    return Program(logits, feature_gradients if has_feature_map else None)


def is_map(shape: Any) -> bool:
    """Whether one image's output of this shape still says where things are."""
    return len(shape) == 3 and shape[0] * shape[1] > 1
