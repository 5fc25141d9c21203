"""Turn a user's stored network back into JAX operations, which `onnx_graph` can translate.

A saved model holds no Python, only a StableHLO program for any batch size. This module interprets
that program while JAX traces. Whatever depends only on shapes and weights is worked out at once in
NumPy, so sizes become plain numbers, a loop is unrolled, and a branch is chosen.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from cifar_jax.exporting.onnx_graph import BATCH, unsupported
from cifar_jax.inference.runner import Weights

PLATFORM = "cuda"  # Its branch has the plain operations, where the CPU's has our own lowering.
# Sizes are multiplied by the large batch of the trace, so they need 64 bits.
DTYPES = {"f32": np.float32, "i1": np.bool_, "i32": np.int64, "i64": np.int64, "ui32": np.int64}
ELEMENTWISE = {  # from StableHLO's name to NumPy's
    "abs": "abs", "add": "add", "and": "logical_and", "cosine": "cos", "divide": "divide",
    "exponential": "exp", "exponential_minus_one": "expm1", "floor": "floor", "log": "log",
    "log_plus_one": "log1p", "maximum": "maximum", "minimum": "minimum", "multiply": "multiply",
    "negate": "negative", "not": "logical_not", "or": "logical_or", "power": "power",
    "remainder": "fmod", "select": "where", "sign": "sign", "sine": "sin", "sqrt": "sqrt",
    "subtract": "subtract", "tanh": "tanh",
    "EQ": "equal", "NE": "not_equal", "GE": "greater_equal", "GT": "greater", "LE": "less_equal",
    "LT": "less",
}  # fmt: skip
REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min", "and": "all", "or": "any"}
POOLS = {"add": lax.add, "maximum": lax.max}


class Broadcast(NamedTuple):
    """An array that stands for a larger one. StableHLO spells out what ONNX does by itself."""

    array: Any
    shape: tuple[int, ...]


def stored_logits(content: bytes, weights: Weights, pixels: jax.Array) -> jax.Array:
    """Trace the serialised function `logits(weights, pixels)`, one operation at a time.

    Raises InputError for an operation that is not among those of the common layers.
    """
    exported = jax.export.deserialize(bytearray(content))
    given = jax.tree.leaves((weights, pixels))
    arguments = [given[index] for index in exported.module_kept_var_idx]
    with mlir.make_ir_context(), np.errstate(all="ignore"):
        module: Any = ir.Module.parse(exported.mlir_module())
        functions = {op.attributes["sym_name"].value: op.regions[0] for op in module.body}
        platform = np.array(exported.platforms.index(PLATFORM))
        return _expanded(_run(functions, functions["main"], [platform, *arguments], {})[0])


def _run(functions: dict[str, Any], region: Any, inputs: Sequence[Any], outer: dict) -> list[Any]:
    """Run a function's body, or a region that also sees the `outer` values."""
    block = region.blocks[0]
    values = outer | dict(zip(block.arguments, inputs, strict=True))
    for op in (each.operation for each in block.operations):
        name, operands = _name(op), [values[operand] for operand in op.operands]
        if name == "return":
            return operands
        if name in ("call", "composite"):
            callee = op.attributes["callee" if name == "call" else "decomposition"].value
            results = _run(functions, functions[callee], operands, {})
        elif name == "case":
            results = _run(functions, op.regions[int(_known(operands[0], "cond"))], [], values)
        elif name == "while":
            (condition, body), results = op.regions, operands
            while _known(_run(functions, condition, results, values)[0], "while_loop"):
                results = _run(functions, body, results, values)
        elif name in ("optimization_barrier", "shape_assertion"):
            results = operands[: len(op.results)]
        elif name in ELEMENTWISE:
            results = [_elementwise(name, operands)]
        elif name in RULES:
            results = [RULES[name](op, *map(_expanded, operands))]
        else:
            raise unsupported(name)
        values.update(zip(op.results, results, strict=True))
    raise AssertionError("a region ends in a return")


def _name(op: Any) -> str:
    name = op.name.rpartition(".")[2]
    if name == "compare":
        return stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    if name == "custom_call":
        return op.attributes["call_target_name"].value.rpartition(".")[2]
    return name


def _library(*arrays: Any) -> Any:
    """Return NumPy if all the arrays are known already, and else its twin in JAX."""
    return np if all(isinstance(each, np.ndarray | np.generic) for each in arrays) else jnp


def _known(value: Any, operation: str) -> Any:
    """Return an index, a size or a condition as Python's numbers."""
    if _library(array := _expanded(value)) is not np:
        raise unsupported(f"{operation} that depends on the image")
    return array.tolist()


def _expanded(value: Any) -> Any:
    if not isinstance(value, Broadcast):
        return value
    library = _library(value.array) if math.prod(value.shape) < BATCH else jnp
    return library.broadcast_to(value.array, value.shape)


def _elementwise(name: str, operands: list[Any]) -> Any:
    arrays = [each.array if isinstance(each, Broadcast) else each for each in operands]
    result = getattr(_library(*arrays), ELEMENTWISE[name])(*arrays)
    if arrays[-1].dtype.kind == "i" and name in ("and", "or", "not"):
        raise unsupported(f"bitwise {name}")
    if arrays[-1].dtype.kind == "i" and name == "divide":
        result = result.astype(arrays[-1].dtype)
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    return result if result.shape == shape else Broadcast(result, shape)


def _integers(op: Any, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
    if name not in op.attributes:
        return tuple(default)
    return tuple(op.attributes[name])


def _padding(op: Any, axes: int) -> list[tuple[int, int]]:
    given = np.array(op.attributes["padding"]) if "padding" in op.attributes else 0
    return [(before, after) for before, after in np.broadcast_to(given, (axes, 2)).tolist()]


def _dtype(op: Any) -> Any:
    name = str(op.result.type.element_type)
    if name not in DTYPES:
        raise unsupported(f"numbers of the type {name}")
    return DTYPES[name]


def _shape(op: Any, given: Any = None) -> tuple[int, ...]:
    """Return the result's shape. One with the batch size in it is an operand."""
    return tuple(op.result.type.shape if given is None else _known(given, "shape"))


def _constant(op: Any) -> Any:
    dtype, value = _dtype(op), op.attributes["value"]
    if value.is_splat:
        return Broadcast(np.array(value.get_splat_value().value, dtype), _shape(op))
    return np.array(list(value) if dtype is np.bool_ else value, dtype).reshape(_shape(op))


def _broadcast(op: Any, x: Any, sides: Any = None) -> Broadcast:
    shape, axes = _shape(op, sides), _integers(op, "broadcast_dimensions")
    aligned = [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(shape))]
    ordered = x.transpose(np.argsort(axes).tolist())
    return Broadcast(ordered.reshape(aligned if x.size > 1 else ()), shape)


def _iota(op: Any, sides: Any = None) -> Broadcast:
    shape, axis = _shape(op, sides), op.attributes["iota_dimension"].value
    if shape[axis] >= BATCH:
        raise unsupported("count along the batch")
    aligned = [side if place == axis else 1 for place, side in enumerate(shape)]
    return Broadcast(np.arange(shape[axis], dtype=_dtype(op)).reshape(aligned), shape)


def _slice(op: Any, x: Any, *given: Any) -> Any:
    names = ("start_indices", "limit_indices", "strides")
    bounds = [_known(each, "slice") for each in given] or [_integers(op, name) for name in names]
    return x[tuple(map(slice, *bounds))] if _library(x) is np else lax.slice(x, *bounds)


def _window(op: Any, x: Any, starts: Sequence[int], sizes: Sequence[int]) -> Any:
    """Cut a window out of `x`. As in StableHLO, one that would stick out is moved inside."""
    first = np.clip(starts, 0, np.subtract(x.shape, sizes))
    return _slice(op, x, first, first + sizes, np.ones_like(first))


def _dynamic_slice(op: Any, x: Any, *starts: Any) -> Any:
    return _window(op, x, [_known(each, "slice") for each in starts], _integers(op, "slice_sizes"))


def _gather(op: Any, x: Any, indices: Any, given: Any = None) -> Any:
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    sizes = _integers(op, "slice_sizes") if given is None else _known(given, "gather")
    collapsed, indexed = tuple(numbers.collapsed_slice_dims), tuple(numbers.start_index_map)
    if numbers.operand_batching_dims or numbers.index_vector_dim != indices.ndim - 1:
        raise unsupported("gather")
    if indices.ndim == 1:  # With a free batch size, JAX writes `x[:, -1]` in this way.
        starts = dict(zip(indexed, _known(indices, "gather"), strict=True))
        return _window(op, x, [starts.get(a, 0) for a in range(x.ndim)], sizes).squeeze(collapsed)
    layout = lax.GatherDimensionNumbers(tuple(numbers.offset_dims), collapsed, indexed)
    return lax.gather(x, indices, layout, sizes, mode="clip")


def _pad(op: Any, x: Any, value: Any, *given: Any) -> Any:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    amounts = [_known(each, "pad") for each in given] or [_integers(op, name) for name in names]
    return lax.pad(x, value, list(zip(*amounts, strict=True))) if np.any(amounts) else x


def _reducer(op: Any, known: dict[str, Any]) -> Any:
    """Look up the one operation with which a reduction combines two values."""
    steps = [_name(each.operation) for each in op.regions[0].blocks[0].operations]
    if len(steps) != 2 or steps[0] not in known:
        raise unsupported("argmax, or a reduction like it")
    return known[steps[0]]


def _reduce(op: Any, x: Any, *_: Any) -> Any:
    return getattr(x, _reducer(op, REDUCTIONS))(axis=_integers(op, "dimensions"))


def _pool(op: Any, x: Any, start: Any, *_: Any) -> Any:
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    window, strides, *dilations = (_integers(op, name, [1] * x.ndim) for name in names)
    combine = _reducer(op, POOLS)
    return lax.reduce_window(x, start, combine, window, strides, _padding(op, x.ndim), *dilations)


def _product(op: Any, x: Any, y: Any) -> Any:
    axes = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    summed = axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions
    paired = axes.lhs_batching_dimensions, axes.rhs_batching_dimensions
    return lax.dot_general(x, y, (summed, paired))


def _convolution(op: Any, x: Any, kernel: Any) -> Any:
    n, sides = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"]), x.ndim - 2
    kernel_features = n.kernel_output_feature_dimension, n.kernel_input_feature_dimension
    layout = lax.ConvDimensionNumbers(
        (n.input_batch_dimension, n.input_feature_dimension, *n.input_spatial_dimensions),
        (*kernel_features, *n.kernel_spatial_dimensions),
        (n.output_batch_dimension, n.output_feature_dimension, *n.output_spatial_dimensions),
    )
    names = ("window_strides", "lhs_dilation", "rhs_dilation")
    strides, spread, dilation = (_integers(op, name, [1] * sides) for name in names)
    groups = op.attributes["feature_group_count"].value
    return lax.conv_general_dilated(
        x, kernel, strides, _padding(op, sides), spread, dilation, layout, groups
    )


def _reshape(op: Any, x: Any, sides: Any = None) -> Any:
    return x.reshape(_shape(op, sides))


RULES: dict[str, Callable[..., Any]] = {  # given the operation and its operands
    "broadcast_in_dim": _broadcast,
    "clamp": lambda _, low, x, high: _library(low, x, high).clip(x, low, high),
    "concatenate": lambda op, *parts: _library(*parts).concatenate(
        parts, op.attributes["dimension"].value
    ),
    "constant": _constant,
    "convert": lambda op, x: x.astype(
        _dtype(op) if _library(x) is np else jax.dtypes.canonicalize_dtype(_dtype(op))
    ),
    "convolution": _convolution,
    "dot_general": _product,
    "dynamic_broadcast_in_dim": _broadcast,
    "dynamic_gather": _gather,
    "dynamic_iota": _iota,
    "dynamic_pad": _pad,
    "dynamic_reshape": _reshape,
    "dynamic_slice": _dynamic_slice,
    "erf": lambda _, x: lax.erf(x),
    "gather": _gather,
    "get_dimension_size": lambda op, x: np.array(x.shape[op.attributes["dimension"].value]),
    "iota": _iota,
    "logistic": lambda _, x: lax.logistic(x),
    "pad": _pad,
    "real_dynamic_slice": _slice,
    "reduce": _reduce,
    "reduce_window": _pool,
    "reshape": _reshape,
    "reverse": lambda op, x: lax.rev(x, _integers(op, "dimensions")),
    "rsqrt": lambda _, x: lax.rsqrt(x),
    "slice": _slice,
    "transpose": lambda op, x: x.transpose(_integers(op, "permutation")),
}
