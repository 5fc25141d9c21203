"""Facts read off a traced computation, so that they hold for any network, however it is written."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from cifar_jax.ops.jaxprs import CONVOLUTION, inner_jaxprs


class Flow(NamedTuple):
    """What lies between the image and a value that depends on it."""

    depth: int
    convolutions: frozenset[int]


@dataclass
class Graph:
    """The costs and the shape of a network, as `read_graph` finds them."""

    products: list[tuple[str, int]] = field(default_factory=list)  # each one's scope and FLOPs
    convolutions: int = 0
    bypassed: set[int] = field(default_factory=set)  # convolutions on one side of a sum only
    depth: int = 0

    @property
    def residual_share(self) -> float:
        """The share of the convolutions that a shortcut skips."""
        return len(self.bypassed) / max(self.convolutions, 1)


def read_graph(jaxpr: Any) -> Graph:
    """Follow the images through `jaxpr`, whose last argument they are, and count what is done."""
    graph = Graph()
    inputs = [None] * (len(jaxpr.invars) - 1) + [Flow(0, frozenset())]
    result = _merge(_follow(jaxpr, inputs, "", graph))
    graph.depth = result.depth if result else 0
    return graph


def outline(closed: Any) -> list[Any]:
    """List each operation with its inputs and numbers: enough to tell two computations apart.

    A run's identity includes a hash of this list, so a change here stops stored runs from resuming.
    """
    jaxpr = getattr(closed, "jaxpr", closed)
    constants = (c for c in getattr(closed, "consts", ()) if "key" not in str(c.dtype))
    parts: list[Any] = [np.asarray(constant).tobytes() for constant in constants]
    places = {variable: place for place, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    for equation in jaxpr.eqns:
        inputs = [
            np.asarray(v.val).tobytes()
            if isinstance(v, core.Literal)
            else (places[v], v.aval.shape)
            for v in equation.invars
        ]
        places.update(zip(equation.outvars, itertools.count(len(places))))
        numbers = [value for _, value in sorted(equation.params.items()) if _is_numeric(value)]
        parts.append(
            (equation.primitive.name, inputs, numbers, list(map(outline, inner_jaxprs(equation))))
        )
    return parts


def _is_numeric(value: Any) -> bool:
    return (
        all(map(_is_numeric, value)) if isinstance(value, tuple) else isinstance(value, int | float)
    )


def _merge(flows: Sequence[Flow | None]) -> Flow | None:
    live = [flow for flow in flows if flow]
    if not live:
        return None
    return Flow(max(f.depth for f in live), frozenset().union(*(f.convolutions for f in live)))


def _follow(
    jaxpr: Any, inputs: Sequence[Flow | None], scope: str, graph: Graph
) -> list[Flow | None]:
    """Return the flows of a jaxpr's outputs. None stands for a value that ignores the image."""
    flows = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variables: Sequence[Any]) -> list[Flow | None]:
        return [None if isinstance(v, core.Literal) else flows.get(v) for v in variables]

    for equation in jaxpr.eqns:
        where = f"{scope}/{equation.source_info.name_stack}"
        outputs = _through(equation, read(equation.invars), where, graph)
        flows.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def _through(
    equation: Any, inputs: list[Flow | None], scope: str, graph: Graph
) -> list[Flow | None]:
    """Return the flows of one operation's outputs, and add its cost to `graph`."""
    name, flow, bodies = equation.primitive.name, _merge(inputs), list(inner_jaxprs(equation))
    if len(bodies) == 1 and name != "scan" and len(bodies[0].invars) == len(inputs):  # a call
        return _follow(bodies[0], inputs, scope, graph)
    for body in bodies * (equation.params["length"] if name == "scan" else 1):
        flow = _merge([flow, *_follow(body, [flow] * len(body.invars), scope, graph)])
    if flow and name in (CONVOLUTION, "dot_general"):
        graph.products.append((scope, _flops(equation)))
    if flow and name == CONVOLUTION:
        graph.convolutions += 1
        flow = Flow(flow.depth + 1, flow.convolutions | {graph.convolutions})
    elif name == "add" and inputs[0] and inputs[1]:
        graph.bypassed |= inputs[0].convolutions ^ inputs[1].convolutions
    return [flow] * len(equation.outvars)


def _flops(equation: Any) -> int:
    left, right = (variable.aval.shape for variable in equation.invars)
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == CONVOLUTION:
        terms = math.prod(right) // right[numbers.rhs_spec[0]]
    else:
        terms = math.prod(left[axis] for axis in numbers[0][0])
    return 2 * terms * math.prod(equation.outvars[0].aval.shape)
