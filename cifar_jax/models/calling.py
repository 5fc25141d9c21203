"""The one way to initialise and to call a network.

Flax's own Conv, BatchNorm and Dropout are adapted on the way, so that a user's plain module gets
the chosen precision, and trains the same on any number of devices.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from cifar_jax import ops
from cifar_jax.errors import InputError
from cifar_jax.models.layers import SHARED_STREAM, drop, dropout_key
from cifar_jax.ops.cpu.fusion import fuse
from cifar_jax.ops.cpu.rules import NHWC

Variables = dict[str, Any]
LOSSES = "losses"  # What a network stores with `self.sow("losses", ...)` is added to the loss.
SOWN = ("intermediates", LOSSES)  # A call fills these collections, and they hold no weights.


class TrainingPass(NamedTuple):
    """What a network gives back in training mode."""

    logits: Array
    buffers: Variables  # every collection but the parameters, updated
    sown_loss: Array | None  # None if the network sows no loss


def initialize(module: nn.Module, key: Array, images: Array) -> Variables:
    """Return the network's fresh variables by collection, such as `params` and `batch_stats`.

    Most layers read only the shape of `images`, but a whitening layer computes its kernel from
    them.
    """
    variables = module.init(key, images, method=_call(module, train=False))
    return {"params": {}} | {name: part for name, part in variables.items() if name not in SOWN}


def infer(module: nn.Module, variables: Variables, images: Array) -> Array:
    """Return the logits outside training. Raises InputError if the network gives anything else."""
    with nn.intercept_methods(_adapt):
        return _logits(module.apply(variables, images, method=_call(module, train=False)))


def train(module: nn.Module, variables: Variables, images: Array, key: Array) -> TrainingPass:
    """Call the network in training mode. `key` decides its random draws.

    Raises InputError if it returns anything but logits, or sows a loss where Flax would drop it.
    """
    call, machine = functools.partial(_apply_in_training, module), ops.current().machine
    logits, buffers = (fuse(call, machine) if machine else call)(variables, key, images)
    losses = jax.tree.leaves(buffers.pop(LOSSES, {}))
    if not losses:
        return TrainingPass(logits, buffers, None)

    # A loss for each image is averaged, like the cross-entropy; anything else, such as a loss for
    # each layer of a scan, is summed. The images' axes are those that grow with the batch.
    larger = jax.ShapeDtypeStruct((2 * len(images), *images.shape[1:]), images.dtype)
    grown = jax.tree.leaves(jax.eval_shape(call, variables, key, larger)[1][LOSSES])
    total = jnp.zeros((), logits.dtype)
    for loss, other in zip(map(jnp.asarray, losses), grown, strict=True):
        image_axes = [axis for axis in range(loss.ndim) if loss.shape[axis] != other.shape[axis]]
        total += loss.astype(logits.dtype).mean(image_axes).sum()
    return TrainingPass(logits, buffers, total)


def _apply_in_training(
    module: nn.Module, variables: Variables, key: Array, images: Array
) -> tuple[Array, Variables]:
    mutable = [LOSSES, *(name for name in variables if name != "params")]
    # Our dropout derives a key for each image from the shared stream. Any other random draw must
    # differ between the devices. Flax takes a stream that it is not given from `params`.
    axis_name = ops.current().axis_name
    own = jax.random.fold_in(key, 1 + (lax.axis_index(axis_name) if axis_name else 0))
    rngs = {SHARED_STREAM: jax.random.fold_in(key, 0), "dropout": own, "params": own}
    # A user's code must get the dtypes that it was written for. A scan, for example, refuses a
    # carry that turns into bfloat16.
    is_users = not type(module).__module__.startswith("cifar_jax.models.")
    with ops.settings(training=True, keep_dtypes=is_users), nn.intercept_methods(_adapt):
        logits, updated = module.apply(
            variables, images, rngs=rngs, mutable=mutable, method=_call(module, train=True)
        )
    return _logits(logits), dict(updated)


def _call(module: nn.Module, train: bool) -> Callable[[nn.Module, Array], Any]:
    """Return a function that calls the network with `train`, by name if it has that name."""
    if "train" in inspect.signature(module.__call__).parameters:
        return lambda bound, images: bound(images, train=train)
    return lambda bound, images: bound(images, train)


def _logits(output: Any) -> Array:
    if not hasattr(output, "dtype"):
        raise InputError(
            f"the network returns {'None' if output is None else f'a {type(output).__name__}'}; it "
            "must return the logits alone, as one array of shape (batch, classes). To add a term "
            f"to the loss, call self.sow('{LOSSES}', 'name', value)"
        )
    return output.astype(jnp.promote_types(output.dtype, jnp.float32))


def _adapt(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Intercept a call of any layer, and adapt it if it is Flax's Conv, BatchNorm or Dropout."""
    layer, settings = context.module, ops.current()
    changes: dict[str, Any] = {}
    if context.method_name != "__call__":
        pass
    elif isinstance(layer, nn.Conv) and layer.conv_general_dilated is None:
        changes["conv_general_dilated"] = _conv_at_precision
    elif isinstance(layer, nn.BatchNorm):
        changes["axis_name"] = settings.axis_name
        changes["momentum"] = 0.0 if settings.fresh_statistics else layer.momentum
    elif type(layer) is nn.Dropout:
        return _dropout(layer, call, *args, **kwargs)
    if settings.training and layer.scope and not layer.is_mutable_collection(LOSSES):
        changes["sow"] = functools.partial(_sow_without_losses, layer)
    for name, value in changes.items():
        object.__setattr__(layer, name, value)  # `layer` is this call's private, frozen copy
    return call(*args, **kwargs)


def _sow_without_losses(layer: nn.Module, col: str, *args: Any, **kwargs: Any) -> bool:
    """Refuse a loss inside a transform that would silently drop it, and sow anything else."""
    if col == LOSSES:
        raise InputError(
            f"{type(layer).__name__} sows a loss inside nn.scan or nn.vmap, which drops it; add "
            f"'{LOSSES}': 0 to that transform's variable_axes"
        )
    return type(layer).sow(layer, col, *args, **kwargs)


def _dropout(
    layer: nn.Dropout,
    call: Callable[..., Array],
    inputs: Array,
    deterministic: bool | None = None,
    rng: Array | None = None,
) -> Array:
    """Run `nn.Dropout` with our masks, which do not depend on the number of devices."""
    shared = tuple(axis % inputs.ndim for axis in layer.broadcast_dims)
    off = nn.merge_param("deterministic", layer.deterministic, deterministic)
    if off or not 0 < layer.rate < 1 or 0 in shared:
        return call(inputs, deterministic, rng)
    key = dropout_key(layer, layer.rng_collection) if rng is None else rng
    return drop(inputs, layer.rate, key, shared)


def _conv_at_precision(
    x: Array, kernel: Array, strides: Any, padding: Any, **options: Any
) -> Array:
    """Take the place of `lax.conv_general_dilated`, except in dilated and grouped convolutions."""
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


def overlay(variables: Variables, given: Variables) -> Variables:
    """Return `variables`, with each array replaced by that of `given` where it has one."""
    return {
        name: overlay(part, given.get(name, {}))
        if isinstance(part, dict)
        else given.get(name, part)
        for name, part in variables.items()
    }
