"""The one way to initialise and to call a network.

Flax's own Conv, BatchNorm and Dropout are adapted on the way, so that a user's plain module gets
the tuned convolution, and trains the same on any number of devices.
"""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from cifar_jax import ops
from cifar_jax.models.layers import SHARED_STREAM, drop, dropout_key

Variables = dict[str, Any]
NHWC = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
SOWN = ("intermediates", "losses")  # collections that a call fills, and that are no weights


def initialize(module: nn.Module, key: Array, images: Array) -> Variables:
    with ops.settings(reference=True):
        variables = module.init(key, images, method=_call(module, train=False))
    return {"params": {}} | {name: part for name, part in variables.items() if name not in SOWN}


def infer(module: nn.Module, variables: Variables, images: Array) -> Array:
    with nn.intercept_methods(_adapt):
        return _logits(module.apply(variables, images, method=_call(module, train=False)))


def train(
    module: nn.Module, variables: Variables, images: Array, key: Array
) -> tuple[Array, Variables]:
    """The logits in training mode, and every collection but the parameters, updated."""
    mutable = [name for name in variables if name != "params"]
    # Our dropout keys each image itself. Any other draw must differ between the devices; Flax takes
    # streams that it is not given from `params`.
    axis_name = ops.current().axis_name
    own = jax.random.fold_in(key, 1 + (lax.axis_index(axis_name) if axis_name else 0))
    rngs = {SHARED_STREAM: jax.random.fold_in(key, 0), "dropout": own, "params": own}
    with ops.settings(training=True), nn.intercept_methods(_adapt):
        logits, updated = module.apply(
            variables, images, rngs=rngs, mutable=mutable, method=_call(module, train=True)
        )
    return _logits(logits), dict(updated)


def _call(module: nn.Module, train: bool) -> Callable[[nn.Module, Array], Any]:
    if "train" in inspect.signature(module.__call__).parameters:
        return lambda bound, images: bound(images, train=train)
    return lambda bound, images: bound(images, train)


def _logits(output: Any) -> Array:
    return output.astype(jnp.promote_types(output.dtype, jnp.float32))


def _adapt(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    layer, settings = context.module, ops.current()
    changes: dict[str, Any] = {}
    if context.method_name != "__call__":
        pass
    elif isinstance(layer, nn.Conv) and layer.conv_general_dilated is None:
        changes["conv_general_dilated"] = _tuned_conv
    elif isinstance(layer, nn.BatchNorm):
        changes["axis_name"] = settings.axis_name
        changes["momentum"] = 0.0 if settings.fresh_statistics else layer.momentum
    elif type(layer) is nn.Dropout:
        return _dropout(layer, call, *args, **kwargs)
    for name, value in changes.items():
        object.__setattr__(layer, name, value)  # `layer` is this call's private, frozen copy
    return call(*args, **kwargs)


def _dropout(
    layer: nn.Dropout,
    call: Callable[..., Array],
    inputs: Array,
    deterministic: bool | None = None,
    rng: Array | None = None,
) -> Array:
    shared = tuple(axis % inputs.ndim for axis in layer.broadcast_dims)
    off = nn.merge_param("deterministic", layer.deterministic, deterministic)
    if off or not 0 < layer.rate < 1 or 0 in shared:
        return call(inputs, deterministic, rng)
    key = dropout_key(layer, layer.rng_collection) if rng is None else rng
    return drop(inputs, layer.rate, key, shared)


def _tuned_conv(x: Array, kernel: Array, strides: Any, padding: Any, **options: Any) -> Array:
    """In place of `lax.conv_general_dilated`; dilated and grouped convolutions stay with it."""
    dilations = [*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ())]
    if isinstance(padding, str):
        pads = lax.padtype_to_pads(x.shape[1:-1], kernel.shape[:-2], strides, padding)
    else:
        pads = padding
    plain = options["dimension_numbers"] == NHWC and options["feature_group_count"] == 1
    if (
        not plain
        or options.get("precision") is not None
        or set(dilations) - {1}
        or min(map(min, pads)) < 0
    ):
        return lax.conv_general_dilated(x, kernel, strides, padding, **options)
    top, left = ((int(before), int(after)) for before, after in pads)
    return ops.conv(x, kernel, (strides[0], strides[1]), (top, left)).astype(x.dtype)


def overlaid(variables: Variables, given: Variables) -> Variables:
    """`variables`, with whatever `given` holds in its place."""
    return {
        name: overlaid(part, given.get(name, {}))
        if isinstance(part, dict)
        else given.get(name, part)
        for name, part in variables.items()
    }
