"""From a traced function to an ONNX graph, so that no network is written a second time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from cifar_jax.exporting.graph import BATCH, INPUT, OUTPUT, Graph, Value, has_batch
from cifar_jax.exporting.rules import RULES, unsupported

CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")


def translate(function: Callable[[jax.Array], jax.Array], image_shape: Sequence[int]) -> Graph:
    """`function` takes uint8 images, and treats each by itself."""
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((BATCH, *image_shape), np.uint8))
    graph = Graph()
    graph.add("Identity", *_inline(graph, traced, [INPUT]), output=OUTPUT)
    return graph


def _inline(graph: Graph, closed: Any, inputs: Sequence[Value]) -> list[Value]:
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
    primitive, params = equation.primitive, equation.params
    if primitive.name in CALLS:
        return _inline(graph, params.get("call_jaxpr") or params["jaxpr"], inputs)
    is_constant = not any(isinstance(value, str) for value in inputs)
    if is_constant and not any(has_batch(result.aval.shape) for result in equation.outvars):
        return list(map(np.asarray, jax.tree.leaves(primitive.bind(*inputs, **params))))
    if primitive.name not in RULES:
        raise unsupported(primitive.name)
    return [RULES[primitive.name](graph, equation, *inputs)]
