"""A network's layers, sizes and costs, found by tracing it. Nothing is computed."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import ModifyScopeVariableError
from flax.traverse_util import flatten_dict

from cifar_jax.errors import InputError
from cifar_jax.models import calling
from cifar_jax.models.building import BUILT_IN
from cifar_jax.models.layers import BatchNorm
from cifar_jax.models.tracing.batch_mixing import BatchMixing, probe_batch_mixing
from cifar_jax.models.tracing.graph import read_graph
from cifar_jax.models.tracing.kernels import Kernels, find_kernels
from cifar_jax.ops.cpu.fusion import leaves_a_convolution


@dataclass(frozen=True)
class Layer:
    """A module that calls no other module: one row of the `summary` command's table."""

    name: str  # its path in the network, such as `stem/conv`
    kind: str  # the name of its class
    shape: tuple[int, ...]  # of its output for one image
    parameters: int
    flops: int


@dataclass(frozen=True)
class Summary:
    """The part of a `Structure` that is shown to users, and stored as `analysis/network.json`."""

    parameters: int
    flops: int
    depth: int
    residual_share: float
    layers: tuple[Layer, ...]

    def as_json(self) -> dict[str, Any]:
        """Return the fields as plain dicts and lists."""
        return json.loads(json.dumps(asdict(self)))


@dataclass(frozen=True)
class Structure:
    """All that `trace` finds out about a network."""

    module: nn.Module
    image: jax.ShapeDtypeStruct  # a batch of one
    variables: calling.Variables  # shapes only
    modules: tuple[nn.Module, ...]  # every one that is called
    layers: tuple[Layer, ...]
    parameters: int  # the trainable ones
    flops: int  # twice the direct method's multiply-adds, for one image, forward
    depth: int  # convolutions on the longest path
    residual_share: float
    kernels: Kernels
    has_xla_convolution: bool  # On a CPU, one runs on XLA's slow code and not on our kernels.

    @cached_property
    def batch_mixing(self) -> BatchMixing:
        """Whether the images of a batch affect one another.

        To find out, a user's network is run on made-up images. The built-in ones are known not to
        mix.
        """
        if type(self.module) in BUILT_IN.values():
            return BatchMixing()
        return probe_batch_mixing(self.module, self.image.shape[1:])

    @property
    def norm_momentum(self) -> float:
        """The largest momentum of any BatchNorm, or 0 if there is none."""
        norms = (m for m in self.modules if isinstance(m, BatchNorm | nn.BatchNorm))
        return max((norm.momentum for norm in norms), default=0.0)

    def summary(self) -> Summary:
        """Return the network's sizes, costs and layers."""
        return Summary(self.parameters, self.flops, self.depth, self.residual_share, self.layers)


def trace(
    module: nn.Module, image_shape: tuple[int, ...], classes: int, freeze: str | None = None
) -> Structure:
    """Trace the network on one image of this shape, and return its structure.

    Parameters whose paths match the regular expression `freeze` are not counted. Raises InputError
    if the network fails on such an image, gives logits of the wrong shape, or has nothing to train.
    """
    calls: list[tuple[nn.Module, tuple[str, ...], Any]] = []

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        with jax.named_scope(_scope(context.module.path)):
            output = call(*args, **kwargs)
        calls.append((context.module, context.module.path, getattr(output, "shape", ())))
        return output

    def infer(variables: calling.Variables, image: jax.Array) -> jax.Array:
        with nn.intercept_methods(record):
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
        path: Layer(
            name="/".join(path) or name,
            kind=type(layer).__name__,
            shape=tuple(shape[1:]),
            parameters=sum(n for owner, n in sizes.items() if owner[: len(path)] == path),
            flops=sum(n for scope, n in graph.products if _scope(path) in scope),
        )
        for layer, path, shape in calls
        if path not in parents and getattr(layer, "rate", None) != 0
    }
    return Structure(
        module,
        image,
        variables,
        tuple(layer for layer, _, _ in calls),
        tuple(layers.values()),
        sum(sizes.values()),
        sum(flops for _, flops in graph.products),
        graph.depth,
        graph.residual_share,
        find_kernels(traced.jaxpr, variables),
        leaves_a_convolution(traced.jaxpr),
    )


def trace_training(
    module: nn.Module, image_shape: tuple[int, ...], size: tuple[int, int] | None = None
) -> Any:
    """Return the jaxpr of initialising, inferring, and a training pass on images of `size`.

    Raises whatever the network raises on the way.
    """

    def everything(key: jax.Array, images: jax.Array, resized: jax.Array) -> Any:
        variables = calling.initialize(module, key, images)
        logits = calling.infer(module, variables, images)
        return logits, calling.train(module, variables, resized, key)

    shapes = image_shape, (*(size or image_shape[:2]), image_shape[2])
    batches = (jax.ShapeDtypeStruct((2, *shape), jnp.float32) for shape in shapes)
    return jax.make_jaxpr(everything)(jax.eval_shape(jax.random.key, 0), *batches)


def _scope(path: tuple[str, ...]) -> str:
    return f"<{'.'.join(path)}>"
