"""Find the layers in a traced network, and run them with the fused kernels.

JAX traces a function into a *jaxpr*, a list of simple equations. `fuse` is an interpreter of that
list. `rules.py` knows a few equations, such as a convolution or a product with a number for each
channel, and XLA runs all others as it would have. So a network gains whether it is written with our
layers, with Flax's own or in plain `jax.numpy`.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from cifar_jax.ops.cpu.pending import Pending
from cifar_jax.ops.cpu.plan import GELU, RELU, SILU, TANH_GELU, Machine
from cifar_jax.ops.cpu.rules import MAX_POOL, RULES, computed, convolution_of, is_maps
from cifar_jax.ops.jaxprs import CONVOLUTION, bind, inner_jaxprs, primitives, variables_in

REWRITTEN = "scan", "checkpoint", "remat2"  # The bodies of `nn.scan` and `nn.remat` are fused too.
ACTIVATIONS: dict[int, Callable[[Array], Array]] = {
    RELU: jax.nn.relu,
    SILU: jax.nn.silu,
    TANH_GELU: jax.nn.gelu,
    GELU: functools.partial(jax.nn.gelu, approximate=False),
}


def fuse(function: Callable[..., Any], machine: Machine) -> Callable[..., Any]:
    """Return a function that computes the same, to rounding, with the kernels.

    Its arguments and results are trees of arrays. Only what is float32 is fused.
    """

    def fused(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _interpret(machine, traced, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), map(computed, results))

    return fused


def leaves_a_convolution(jaxpr: Any) -> bool:
    """Return whether `fuse` would leave one of the jaxpr's convolutions to XLA."""

    def is_left(equation: Any) -> bool:
        name = equation.primitive.name
        if name in ("jit", *REWRITTEN):
            return any(map(leaves_a_convolution, inner_jaxprs(equation)))
        if name == CONVOLUTION:
            return convolution_of(equation) is None
        return any(CONVOLUTION in primitives(body) for body in inner_jaxprs(equation))

    return any(map(is_left, jaxpr.eqns))


class Step(NamedTuple):
    """One equation, or the several that make up an activation."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    equation: Any = None
    activation: int | None = None


def _interpret(machine: Machine, traced: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(traced, "jaxpr", traced)
    steps = _steps(jaxpr)
    uses = Counter(variables_in([v for step in steps for v in step.inputs] + list(jaxpr.outvars)))
    values = dict(zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    def write(variables: Sequence[Any], results: Sequence[Any]) -> None:
        for variable, value in zip(variables, results, strict=True):
            values[variable] = value
            if isinstance(value, Pending) and uses[variable] > 1:
                value.share()

    write(jaxpr.invars, arguments)
    for step in steps:
        inputs = read(step.inputs)
        if step.activation is None:
            write(step.outputs, _run(machine, step.equation, inputs))
        elif is_maps(inputs[0]):
            write(step.outputs, [Pending.of(inputs[0], machine).activated(step.activation)])
        else:
            write(step.outputs, [ACTIVATIONS[step.activation](computed(inputs[0]))])
    return read(jaxpr.outvars)


def _run(machine: Machine, equation: Any, inputs: list[Any]) -> list[Any]:
    name = equation.primitive.name
    avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if name in RULES and all(aval.dtype == jnp.float32 and aval.size for aval in avals):
        result = RULES[name](machine, equation, *inputs)
        if result is not None:
            return [result]
    has_layers = any(primitives(body) & {CONVOLUTION, MAX_POOL} for body in inner_jaxprs(equation))
    if name == "jit" and (has_layers or any(isinstance(each, Pending) for each in inputs)):
        return _interpret(machine, equation.params["jaxpr"], inputs)
    if has_layers and name in REWRITTEN:
        body = equation.params["jaxpr"]
        avals = [variable.aval for variable in getattr(body, "jaxpr", body).invars]
        new = jax.make_jaxpr(lambda *a: [*map(computed, _interpret(machine, body, a))])(*avals)
        if not new.consts:
            new = new if isinstance(body, core.ClosedJaxpr) else new.jaxpr
            equation = equation.replace(params=equation.params | {"jaxpr": new})
    return bind(equation, [*map(computed, inputs)])


def _steps(jaxpr: Any) -> list[Step]:
    """List the equations, with those that are exactly one of the activations as one step."""
    equations, steps, index = jaxpr.eqns, [], 0
    uses = Counter(variables_in([v for each in equations for v in each.invars] + [*jaxpr.outvars]))
    while index < len(equations):
        first = equations[index]
        step, length = Step(first.invars, first.outvars, first), 1
        x: Any = next(iter(variables_in(first.invars)), None)
        may_match = x is not None and x.aval.ndim > 1 and x.aval.dtype == jnp.float32
        for activation, wanted in _activations(x.aval.shape).items() if may_match else ():
            window = equations[index : index + len(wanted)]
            if first.primitive.name != wanted[0][0] or _spelled_out(window, x) != wanted:
                continue
            inside = Counter(variables_in([v for each in window for v in each.invars]))
            if all(uses[v] == inside[v] for each in window[:-1] for v in each.outvars):
                step, length = Step([x], window[-1].outvars, activation=activation), len(window)
        steps.append(step)
        index += length
    return steps


@functools.cache
def _activations(shape: tuple[int, ...]) -> dict[int, list[Any]]:
    x = jax.ShapeDtypeStruct(shape, jnp.float32)
    traced = {number: jax.make_jaxpr(each)(x).jaxpr for number, each in ACTIVATIONS.items()}
    return {number: _spelled_out(each.eqns, each.invars[0]) for number, each in traced.items()}


def _spelled_out(equations: Sequence[Any], x: Any) -> list[Any]:
    """Describe what equations do to `x`. A name would not do: any function may be called relu."""
    numbers, parts = {x: 0}, []
    for equation in equations:
        inputs = [
            str(v.val) if isinstance(v, core.Literal) else numbers.get(v) for v in equation.invars
        ]
        bodies = [
            _spelled_out(body.eqns, body.invars[0])
            for body in inner_jaxprs(equation)
            if body.invars
        ]
        parts.append((equation.primitive.name, inputs, equation.params.get("y"), bodies))
        numbers |= {variable: len(numbers) + n for n, variable in enumerate(equation.outvars)}
    return parts
