"""Each JAX primitive that our networks use, in ONNX's operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cifar_jax.errors import InputError
from cifar_jax.exporting.graph import Graph, Value, integers

Rule = Callable[..., Value]  # given the graph, the equation and its inputs

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
END = np.iinfo(np.int64).max
ONE = np.ones((), np.float32)
ALIKE = {  # the same operation under another name
    "abs": "Abs", "add": "Add", "div": "Div", "eq": "Equal", "erf": "Erf", "exp": "Exp",
    "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "log": "Log",
    "logistic": "Sigmoid", "lt": "Less", "min": "Min", "mul": "Mul", "neg": "Neg", "sqrt": "Sqrt",
    "stop_gradient": "Identity", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip


def unsupported(operation: str) -> InputError:
    return InputError(
        f"the ONNX export has no translation for this network's '{operation}'; "
        "use --format=stablehlo, which takes any network"
    )


def _alike(graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph.add(ALIKE[equation.primitive.name], *inputs)


def _maximum(graph: Graph, _: Any, x: Value, y: Value) -> Value:
    is_relu = isinstance(y, np.ndarray) and y.ndim == 0 and y == 0  # runtimes fuse that one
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


def _product(graph: Graph, equation: Any, x: Value, kernel: Value) -> Value:
    left, right = (variable.aval.ndim for variable in equation.invars)
    if right != 2 or equation.params["dimension_numbers"] != (((left - 1,), (0,)), ((), ())):
        raise unsupported("dot_general over other axes than a dense layer's")
    return graph.add("MatMul", x, kernel)


def _pads(padding: Any) -> list[int]:
    """All that goes before, then all that goes after."""
    return np.transpose(padding).ravel().tolist()


def _convolution(graph: Graph, equation: Any, x: Value, kernel: Value) -> Value:
    params = equation.params
    if set(params["lhs_dilation"]) != {1}:
        raise unsupported("transposed convolution")
    x_order, kernel_order, y_order = params["dimension_numbers"]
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


def _max_pool(graph: Graph, equation: Any, x: Value) -> Value:
    params = equation.params
    window, strides = params["window_dimensions"], params["window_strides"]
    ones = {*window[::3], *strides[::3], *params["base_dilation"], *params["window_dilation"]}
    if len(window) != 4 or ones != {1}:
        raise unsupported("pooling over other axes than height and width")
    y = graph.add(
        "MaxPool",
        graph.transposed(x, TO_NCHW),
        kernel_shape=window[1:3],
        strides=strides[1:3],
        pads=_pads(params["padding"][1:3]),
    )
    return graph.transposed(y, TO_NHWC)


RULES: dict[str, Rule] = dict.fromkeys(ALIKE, _alike) | {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, eq, *parts: graph.add(
        "Concat", *parts, axis=eq.params["dimension"]
    ),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda graph, eq, x: graph.add(
        "Cast", x, to=np.dtype(eq.params["new_dtype"])
    ),
    "dot_general": _product,
    "expm1": lambda graph, _, x: graph.add("Sub", graph.add("Exp", x), ONE),
    "integer_pow": lambda graph, eq, x: graph.add("Pow", x, np.array(eq.params["y"], np.float32)),
    "log1p": lambda graph, _, x: graph.add("Log", graph.add("Add", x, ONE)),
    "max": _maximum,
    "ne": lambda graph, _, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": _max_pool,
    "reshape": _reshape,
    "rev": _reverse,
    "select_n": lambda graph, _, which, no, yes: graph.add("Where", which, yes, no),
    "slice": _slice,
    "square": lambda graph, _, x: graph.add("Mul", x, x),
    "squeeze": _reshape,
    "stack": _stack,
    "transpose": lambda graph, eq, x: graph.transposed(x, eq.params["permutation"]),
}
