"""A user's own network, stored as StableHLO, so that opening it runs none of their code.

StableHLO is the portable program that JAX hands to its compiler. Should a later JAX be unable to
read it, `with_network` makes it anew from code that the user names.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import export
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from cifar_jax.console import notice
from cifar_jax.devices.compiling import jax_option
from cifar_jax.errors import InputError
from cifar_jax.inference.forward import (
    NEEDS_A_HEAD,
    first_misfit,
    module_outputs,
    module_program,
    weights_of,
)
from cifar_jax.inference.runner import Program, Weights
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.models.building import model_factory
from cifar_jax.models.tracing.structure import trace
from cifar_jax.ops.cpu.machine_code import ENTRY_POINT

OUTPUTS = "logits_and_features"
PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
# JAX writes a StableHLO version that is four weeks old, which an older JAX cannot read. This is the
# version that JAX 0.10.2, the oldest that we support, writes.
STABLEHLO_VERSION = "1.15.0"


def serialize_function(function: Callable[..., Any], *shapes: Any, vjp_order: int = 0) -> bytes:
    """`function` in `jax.export`'s format, for arguments of these shapes, on every platform."""
    with jax_option("jax_traceback_in_locations_limit", 0):  # they hold the user's paths
        exported = export.export(jax.jit(function), platforms=PLATFORMS)(*shapes)
        return bytes(_for_older_jax(exported).serialize(vjp_order))


def _for_older_jax(exported: export.Exported) -> export.Exported:
    """The same function and gradient in STABLEHLO_VERSION, if that version can express them."""
    with mlir.make_ir_context():
        module = ir.Module.parse(exported.mlir_module())
        try:
            content = stablehlo.serialize_portable_artifact(module, STABLEHLO_VERSION, True)
        except ValueError:  # it uses a newer operation
            content = exported.mlir_module_serialized
    return dataclasses.replace(
        exported, mlir_module_serialized=content, _get_vjp=lambda _: _for_older_jax(exported.vjp())
    )


def deserialize_function(content: bytes) -> Callable[..., Any]:
    """The function that `serialize_function` stored. Raises InputError if JAX cannot read it."""
    try:
        exported = export.deserialize(bytearray(content))
        # JAX would parse the program only when it compiles it, and print the parser's complaints.
        context: Any = mlir.make_ir_context()
        with context, context.attach_diagnostic_handler(lambda _: True):
            text = str(exported.mlir_module(serialized=False))
        oldest = export.minimum_supported_calling_convention_version
        newest = export.maximum_supported_calling_convention_version
        if not oldest <= exported.calling_convention_version <= newest:
            raise ValueError(f"unknown calling convention {exported.calling_convention_version}")
    except Exception as error:
        raise InputError(
            f"JAX {jax.__version__} cannot read this model's stored program, which a much older or "
            f"newer JAX must have written ({error}). The weights are whole: name the network "
            "again, as in --network=RUN/source/net.py:Net or load(run, network=Net)"
        ) from error
    if ENTRY_POINT in text:  # A kernel trusts its plan, so a stored program must never give it one.
        raise InputError("this model's stored program calls a CPU kernel, which none of ours does")
    return exported.call


def serialize(
    program: Program,
    weights: Weights,
    image_shape: tuple[int, ...],
    module: nn.Module | None = None,
) -> dict[str, bytes]:
    """Each function of the program, for any batch size. Only the weights' shapes matter.

    Given the program's `module`, a function for its features is added, if it has any.
    """
    (batch,) = export.symbolic_shape("batch")
    shapes = {path: jax.ShapeDtypeStruct(w.shape, w.dtype) for path, w in weights.items()}
    pixels = jax.ShapeDtypeStruct((batch, *image_shape), jnp.float32)
    try:  # with its gradient, which `robustness` needs
        functions = {"logits": serialize_function(program.logits, shapes, pixels, vjp_order=1)}
    except Exception as error:
        raise InputError(
            "the network cannot be saved: outside training it must be pure JAX that works for any "
            f"batch size (write x.shape[0], not len(x)); {type(error).__name__}: {error}"
        ) from error
    if program.feature_gradients:
        try:
            classes = jax.ShapeDtypeStruct((batch,), jnp.int32)
            functions["feature_gradients"] = serialize_function(
                program.feature_gradients, shapes, pixels, classes
            )
        except Exception:  # the maps are inside nn.remat, nn.scan or the like
            notice(
                "this network's feature maps are out of reach, so `explain` will have no Grad-CAM"
            )
    if module is not None:
        with contextlib.suppress(Exception):  # `Classifier.features` says why there are none.
            functions[OUTPUTS] = serialize_function(module_outputs(module), shapes, pixels)
    return functions


def deserialize_outputs(model: SavedModel) -> Callable[[Weights, jax.Array], Any]:
    """What `module_outputs` gave for the network. Raises InputError if that was not stored."""
    if OUTPUTS not in model.stablehlo:
        raise InputError(
            f"this {model.network.name} was stored without features: {NEEDS_A_HEAD}, and is not "
            "inside nn.remat, nn.scan or the like. If it has such a layer, an earlier version "
            "stored it: name the network again, as in --network=RUN/source/net.py:Net or "
            "load(run, network=Net)"
        )
    return _loaded(model.stablehlo[OUTPUTS])


def deserialize(functions: dict[str, bytes]) -> Program:
    maps = functions.get("feature_gradients")
    return Program(_loaded(functions["logits"]), _loaded(maps) if maps else None)


def _loaded(content: bytes) -> Callable[..., Any]:
    def call(weights: Weights, pixels: jax.Array, *more: Any) -> Any:
        return deserialize_function(content)(weights, pixels.astype(jnp.float32), *more)

    return call


def named_program(
    model: SavedModel, name: str | type, args: Mapping[str, Any] | None = None
) -> Program:
    """The forward pass of the network `name`, for this model's weights.

    `name` is what `model.name` takes, and its code is run, so it must come from the user and never
    from a stored file. `args` are the network's arguments; by default, those that the model holds.
    Raises InputError if the network cannot be loaded, or if the weights are not its own.
    """
    return module_program(_named_module(model, name, args), model.network.has_feature_map)


def _named_module(model: SavedModel, name: str | type, args: Mapping[str, Any] | None) -> nn.Module:
    stored, classes = model.network, len(model.classes)
    module = model_factory(name, stored.args if args is None else args, stored.dropout)(classes)
    wanted = weights_of(trace(module, model.image_shape, classes).variables)
    if misfit := first_misfit(model.weights, wanted):
        raise InputError(
            f"the model's weights do not fit {type(module).__name__}: {misfit}; name the network "
            f"that was trained, {stored.name}, with the same arguments"
        )
    return module


def with_network(
    model: SavedModel, name: str | type, args: Mapping[str, Any] | None = None
) -> SavedModel:
    """The model, with its stored program made anew from `named_program`. No file is changed."""
    module = _named_module(model, name, args)
    program = module_program(module, model.network.has_feature_map)
    functions = serialize(program, model.weights, model.image_shape, module)
    return dataclasses.replace(model, stablehlo=functions)
