"""A network's layers, sizes and costs, found by tracing it. Nothing is computed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import ModifyScopeVariableError
from flax.traverse_util import flatten_dict

from cifar_jax import ops
from cifar_jax.errors import InputError
from cifar_jax.models import calling
from cifar_jax.models.building import BUILT_IN
from cifar_jax.models.layers import BatchNorm
from cifar_jax.models.tracing.batch_mixing import BatchMixing, probe_batch_mixing
from cifar_jax.models.tracing.graph import CONVOLUTION, cpu_primitives, read_graph
from cifar_jax.models.tracing.kernels import Kernels, find_kernels


@dataclass(frozen=True)
class Structure:
    module: nn.Module
    image: jax.ShapeDtypeStruct  # a batch of one
    variables: calling.Variables  # shapes only
    modules: tuple[nn.Module, ...]  # every one that is called
    layers: list[dict[str, Any]]
    parameters: int  # the trainable ones
    flops: int  # twice the direct method's multiply-adds, for one image, forward
    depth: int  # convolutions on the longest path
    residual_share: float
    kernels: Kernels

    @cached_property
    def batch_mixing(self) -> BatchMixing:
        """Unlike the rest, this runs a user's network. The built-in ones are known not to mix."""
        if type(self.module) in BUILT_IN.values():
            return BatchMixing()
        return probe_batch_mixing(self.module, self.image.shape[1:])

    @cached_property
    def has_xla_convolution(self) -> bool:
        """Whether some convolution misses the tuned lowering on a CPU."""
        infer = jax.make_jaxpr(partial(calling.infer, self.module))
        return CONVOLUTION in cpu_primitives(infer(self.variables, self.image).jaxpr)

    @property
    def norm_momentum(self) -> float:
        """That of the slowest BatchNorm; 0 if there is none."""
        norms = (m for m in self.modules if isinstance(m, BatchNorm | nn.BatchNorm))
        return max((norm.momentum for norm in norms), default=0.0)

    def summary(self) -> dict[str, Any]:
        names = ("parameters", "flops", "depth", "residual_share", "layers")
        return {name: getattr(self, name) for name in names}


def trace(
    module: nn.Module, image_shape: tuple[int, ...], classes: int, freeze: str | None = None
) -> Structure:
    calls: list[tuple[nn.Module, tuple[str, ...], Any]] = []

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        with jax.named_scope(_scope(context.module.path)):
            output = call(*args, **kwargs)
        calls.append((context.module, context.module.path, getattr(output, "shape", ())))
        return output

    def infer(variables: calling.Variables, image: jax.Array) -> jax.Array:
        with ops.settings(reference=True), nn.intercept_methods(record):
            return calling.infer(module, variables, image)

    def initialize(image: jax.Array) -> calling.Variables:
        return calling.initialize(module, jax.random.key(0), image)

    image = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    name, size = type(module).__name__, " x ".join(map(str, image_shape))
    try:
        variables = jax.eval_shape(initialize, image)
        traced, logits = jax.make_jaxpr(infer, return_shape=True)(variables, image)
    except InputError:
        raise
    except ModifyScopeVariableError as error:
        raise InputError(
            f"{name} changes its variables outside training, as a BatchNorm does that still takes "
            "its statistics from the batch; give nn.BatchNorm use_running_average=not train"
        ) from error
    except Exception as error:
        raise InputError(
            f"{name}(x, train) fails on images of {size}: {type(error).__name__}: {error}"
        ) from error
    if logits.shape != (1, classes):
        raise InputError(f"{name} must give logits of shape (batch, {classes}), not {logits.shape}")

    if any(leaf.dtype.itemsize < 4 for leaf in jax.tree.leaves(variables["params"])):
        raise InputError(f"{name} must keep float32 parameters; train.precision sets the products'")

    graph = read_graph(traced.jaxpr)
    sizes = {path: leaf.size for path, leaf in flatten_dict(variables["params"]).items()}
    sizes = {
        path: n for path, n in sizes.items() if not (freeze and re.search(freeze, "/".join(path)))
    }
    if not sizes:
        raise InputError(f"{name} has no parameter left to train; check model.freeze")
    parents = {path[:-1] for _, path, _ in calls if path}
    layers = {
        path: {
            "name": "/".join(path) or name,
            "kind": type(layer).__name__,
            "shape": list(shape[1:]),
            "parameters": sum(n for owner, n in sizes.items() if owner[: len(path)] == path),
            "flops": sum(n for scope, n in graph.products if _scope(path) in scope),
        }
        for layer, path, shape in calls
        if path not in parents and getattr(layer, "rate", None) != 0
    }
    return Structure(
        module,
        image,
        variables,
        tuple(layer for layer, _, _ in calls),
        list(layers.values()),
        sum(sizes.values()),
        sum(flops for _, flops in graph.products),
        graph.depth,
        graph.residual_share,
        find_kernels(traced.jaxpr, variables),
    )


def trace_training(
    module: nn.Module, image_shape: tuple[int, ...], size: tuple[int, int] | None = None
) -> Any:
    """The closed jaxpr of initialising, inferring, and a training pass on images of `size`."""

    def everything(key: jax.Array, images: jax.Array, resized: jax.Array) -> Any:
        variables = calling.initialize(module, key, images)
        with ops.settings(reference=True):
            return calling.infer(module, variables, images), calling.train(
                module, variables, resized, key
            )

    shapes = image_shape, (*(size or image_shape[:2]), image_shape[2])
    batches = (jax.ShapeDtypeStruct((2, *shape), jnp.float32) for shape in shapes)
    return jax.make_jaxpr(everything)(jax.eval_shape(jax.random.key, 0), *batches)


def _scope(path: tuple[str, ...]) -> str:
    return f"<{'.'.join(path)}>"
