"""Translate a JAX function into an ONNX graph, so that no network is written a second time.

`translate` traces the function and walks its operations. `RULES` says how to write each JAX
primitive of the common layers with ONNX's operators.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from cifar_jax.errors import InputError

INPUT, OUTPUT = "pixels", "probabilities"

# The function is traced at this batch size. It is a large prime, so an axis whose length is a
# multiple of it must come from the batch. A symbolic size would turn every slice into a gather.
BATCH = 1_000_003

# These primitives only call another traced function, which the translation inlines.
CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")

Value = str | np.ndarray  # the name of a tensor that depends on the pixels, or a constant


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


def _has_batch(shape: Sequence[int]) -> bool:
    return any(side >= BATCH and side % BATCH == 0 for side in shape)


def integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


@dataclass
class Graph:
    """An ONNX graph as plain Python values, while it is being put together."""

    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, operator: str, *inputs: Value, output: str = "", **attributes: Any) -> str:
        """Append a node, and return the name of its result."""
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(Node(operator, list(map(self._named, inputs)), output, attributes))
        return output

    def transposed(self, value: Value, order: Sequence[int]) -> Value:
        if isinstance(value, str):
            is_same = list(order) == sorted(order)
            return value if is_same else self.add("Transpose", value, perm=list(map(int, order)))
        return value.transpose(order)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        if isinstance(value, str):
            return self.add(
                "Reshape", value, integers([-1 if _has_batch([n]) else n for n in shape])
            )
        return value.reshape(shape)

    def shape(self, sides: Sequence[int]) -> Value:
        """Return these sides as an ONNX value, with the real batch size in place of BATCH."""
        if not _has_batch(sides):
            return integers(sides)
        per_image, fixed = np.divmod(integers(sides), BATCH)
        batch = self.add("Shape", INPUT, end=1)
        return self.add("Add", self.add("Mul", batch, per_image), fixed)

    def _named(self, value: Value) -> str:
        """A constant is named by its content, so that all the views share one set of weights."""
        if isinstance(value, str):
            return value
        content = f"{value.dtype}{value.shape}".encode() + value.tobytes()
        name = f"constant_{hashlib.sha256(content).hexdigest()[:16]}"
        self.constants[name] = value
        return name


def translate(function: Callable[[jax.Array], jax.Array], image_shape: Sequence[int]) -> Graph:
    """Return the ONNX graph of a function that takes uint8 images and treats each by itself.

    Raises InputError if the function uses an operation that has no rule.
    """
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((BATCH, *image_shape), np.uint8))
    graph = Graph()
    graph.add("Identity", *_inline(graph, traced, [INPUT]), output=OUTPUT)
    return graph


def _inline(graph: Graph, closed: Any, inputs: Sequence[Value]) -> list[Value]:
    """Add a jaxpr's operations to the graph, and return its outputs."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values: dict[Any, Value] = dict(zip(jaxpr.invars, inputs, strict=True))
    values.update(zip(jaxpr.constvars, map(np.asarray, closed.consts), strict=True))

    def read(variable: Any) -> Value:
        dtype = variable.aval.dtype
        return (
            np.asarray(variable.val, dtype)
            if isinstance(variable, core.Literal)
            else values[variable]
        )

    for equation in jaxpr.eqns:
        outputs = _apply(graph, equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    """Add one operation to the graph. One that does not depend on the pixels is computed now."""
    primitive, params = equation.primitive, equation.params
    if primitive.name in CALLS:
        return _inline(graph, params.get("call_jaxpr") or params["jaxpr"], inputs)
    is_constant = not any(isinstance(value, str) for value in inputs)
    if is_constant and not any(_has_batch(result.aval.shape) for result in equation.outvars):
        return list(map(np.asarray, jax.tree.leaves(primitive.bind(*inputs, **params))))
    if primitive.name not in RULES:
        raise unsupported(primitive.name)
    return [RULES[primitive.name](graph, equation, *inputs)]


Rule = Callable[..., Value]  # given the graph, the equation and its inputs

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
END = np.iinfo(np.int64).max
ONE = np.ones((), np.float32)
RENAMED = {  # the same operation under another name
    "abs": "Abs", "add": "Add", "and": "And", "copy": "Identity", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual",
    "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less",
    "min": "Min", "mul": "Mul", "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow",
    "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "stop_gradient": "Identity", "sub": "Sub",
    "tanh": "Tanh",
}  # fmt: skip


def unsupported(operation: str) -> InputError:
    return InputError(
        f"the ONNX export has no translation for this network's '{operation}'; "
        "use --format=stablehlo, which takes any network"
    )


def _renamed(graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph.add(RENAMED[equation.primitive.name], *inputs)


def _maximum(graph: Graph, _: Any, x: Value, y: Value) -> Value:
    is_relu = isinstance(y, np.ndarray) and y.ndim == 0 and y == 0  # Runtimes can fuse a Relu.
    return graph.add("Relu", x) if is_relu else graph.add("Max", x, y)


def _reshape(graph: Graph, equation: Any, x: Value) -> Value:
    return graph.reshaped(x, equation.outvars[0].aval.shape)


def _broadcast(graph: Graph, equation: Any, x: Value) -> Value:
    shape = equation.params["shape"]
    aligned = np.ones(len(shape), int)
    aligned[list(equation.params["broadcast_dimensions"])] = equation.invars[0].aval.shape
    x = graph.reshaped(x, aligned.tolist())
    return x if tuple(aligned) == shape else graph.add("Expand", x, graph.shape(shape))


def _slice(graph: Graph, equation: Any, x: Value) -> Value:
    params, shape = equation.params, equation.invars[0].aval.shape
    ends = [END if e == side else e for e, side in zip(params["limit_indices"], shape, strict=True)]
    steps = params["strides"] or [1] * len(shape)
    bounds = params["start_indices"], ends, range(len(shape)), steps
    return graph.add("Slice", x, *map(integers, bounds))


def _reverse(graph: Graph, equation: Any, x: Value) -> Value:
    axes = integers(equation.params["dimensions"])
    back = np.full_like(axes, -1)
    return graph.add("Slice", x, back, np.full_like(axes, -END), axes, back)


def _stack(graph: Graph, equation: Any, *parts: Value) -> Value:
    axis = equation.params["axis"]
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", p, integers([axis])) for p in parts), axis=axis
    )


def _reduction(operator: str) -> Rule:
    return lambda graph, equation, x: graph.add(
        operator, x, integers(equation.params["axes"]), keepdims=0, noop_with_empty_axes=1
    )


def _product(graph: Graph, equation: Any, x: Value, y: Value) -> Value:
    """Any `dot_general`, such as attention's, is a MatMul once its axes are put in order."""
    (x_summed, y_summed), (x_paired, y_paired) = equation.params["dimension_numbers"]
    x_shape, y_shape = (variable.aval.shape for variable in equation.invars)
    if len(y_shape) == 2 and (x_summed, y_summed, x_paired) == ((len(x_shape) - 1,), (0,), ()):
        return graph.add("MatMul", x, y)  # a dense layer

    def stacked(value: Value, shape: Sequence[int], *groups: Sequence[int]) -> Value:
        ordered = graph.transposed(value, [axis for group in groups for axis in group])
        return graph.reshaped(ordered, [math.prod(shape[a] for a in group) for group in groups])

    x_free = [axis for axis in range(len(x_shape)) if axis not in (*x_summed, *x_paired)]
    y_free = [axis for axis in range(len(y_shape)) if axis not in (*y_summed, *y_paired)]
    left = stacked(x, x_shape, x_paired, x_free, x_summed)
    right = stacked(y, y_shape, y_paired, y_summed, y_free)
    return _reshape(graph, equation, graph.add("MatMul", left, right))


def _pads(padding: Any) -> list[int]:
    """Return the padding in ONNX's order: before each axis, and then after each axis."""
    return np.transpose(padding).ravel().tolist()


def _pad(graph: Graph, equation: Any, x: Value, value: Value) -> Value:
    amounts = np.array(equation.params["padding_config"])
    if amounts[:, 2].any():
        raise unsupported("padding between the values")
    return graph.add("Pad", x, integers(_pads(amounts[:, :2])), value)


def _spread(graph: Graph, x: Value, shape: list[int], axis: int, factor: int) -> Value:
    """Put `factor - 1` zeros between every two values along the axis."""
    x = graph.add("Unsqueeze", x, integers([axis + 1]))
    x = graph.add("Pad", x, integers([0, factor - 1]), np.zeros_like(ONE), integers([axis + 1]))
    x = graph.reshaped(x, [*shape[:axis], shape[axis] * factor, *shape[axis + 1 :]])
    return graph.add("Slice", x, integers([0]), integers([1 - factor]), integers([axis]))


def _gather(graph: Graph, equation: Any, x: Value, indices: Value) -> Value:
    """Only `take` has a rule: fixed indices along one axis, as in a nearest-neighbour resize."""
    numbers, shape = equation.params["dimension_numbers"], equation.invars[0].aval.shape
    axis, index_axes = numbers.start_index_map[0], equation.invars[1].aval.ndim - 1
    sizes = (*shape[:axis], 1, *shape[axis + 1 :])
    kept = (*range(axis), *range(axis + index_axes, len(shape) + index_axes - 1))
    is_take = numbers[:3] == (kept, (axis,), (axis,)) and equation.params["slice_sizes"] == sizes
    if isinstance(indices, str) or not is_take:
        raise unsupported("gather")
    return graph.add("Gather", x, indices[..., 0].clip(0, shape[axis] - 1), axis=axis)


def _convolution(graph: Graph, equation: Any, x: Value, kernel: Value) -> Value:
    params = equation.params
    x_order, kernel_order, y_order = params["dimension_numbers"]
    shape = list(equation.invars[0].aval.shape)
    for axis, factor in zip(x_order[2:], params["lhs_dilation"], strict=True):
        if factor > 1:  # A transposed convolution first puts zeros between the pixels.
            x = _spread(graph, x, shape, axis, factor)
            shape[axis] = (shape[axis] - 1) * factor + 1
    y = graph.add(
        "Conv",
        graph.transposed(x, x_order),
        graph.transposed(kernel, kernel_order),
        strides=params["window_strides"],
        pads=_pads(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transposed(y, np.argsort(y_order).tolist())


def _pool(graph: Graph, equation: Any, x: Value) -> Value:
    params = equation.params
    window, strides = params["window_dimensions"], params["window_strides"]
    ones = {*window[::3], *strides[::3], *params["base_dilation"], *params["window_dilation"]}
    if len(window) != 4 or ones != {1}:
        raise unsupported("pooling over other axes than height and width")
    x, pads = graph.transposed(x, TO_NCHW), _pads(params["padding"][1:3])
    options = {"kernel_shape": window[1:3], "strides": strides[1:3], "pads": pads}
    if equation.primitive.name == "reduce_window_max":
        return graph.transposed(graph.add("MaxPool", x, **options), TO_NHWC)
    mean = graph.add("AveragePool", x, count_include_pad=1, **options)  # JAX's pool is a sum.
    return graph.add("Mul", graph.transposed(mean, TO_NHWC), np.array(math.prod(window), "f"))


RULES: dict[str, Rule] = dict.fromkeys(RENAMED, _renamed) | {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, eq, *parts: graph.add(
        "Concat", *parts, axis=eq.params["dimension"]
    ),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda graph, eq, x: graph.add(
        "Cast", x, to=np.dtype(eq.params["new_dtype"])
    ),
    "dot_general": _product,
    "erfc": lambda graph, _, x: graph.add("Sub", ONE, graph.add("Erf", x)),
    "expm1": lambda graph, _, x: graph.add("Sub", graph.add("Exp", x), ONE),
    "gather": _gather,
    "integer_pow": lambda graph, eq, x: graph.add("Pow", x, np.array(eq.params["y"], np.float32)),
    "log1p": lambda graph, _, x: graph.add("Log", graph.add("Add", x, ONE)),
    "max": _maximum,
    "ne": lambda graph, _, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "pad": _pad,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda graph, _, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select_n": lambda graph, _, which, no, yes: graph.add("Where", which, yes, no),
    "slice": _slice,
    "square": lambda graph, _, x: graph.add("Mul", x, x),
    "squeeze": _reshape,
    "stack": _stack,
    "transpose": lambda graph, eq, x: graph.transposed(x, eq.params["permutation"]),
}
