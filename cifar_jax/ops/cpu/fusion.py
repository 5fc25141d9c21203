"""Find the layers in a traced network, and run them with the fused kernels.

JAX traces a function into a *jaxpr*, a list of simple equations. `fuse` is an interpreter of that
list. It knows a few equations, such as a convolution or a product with a number for each channel,
and gives those to `Pending`. XLA runs all others as it would have. So a network gains whether it is
written with our layers, with Flax's own or in plain `jax.numpy`.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from cifar_jax.ops.cpu.pending import Pending
from cifar_jax.ops.cpu.plan import GELU, RELU, SILU, TANH_GELU, Convolution, Machine, Pool
from cifar_jax.ops.jaxprs import CONVOLUTION, bind, inner_jaxprs, primitives, variables_in

NHWC = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
MAX_POOL = "reduce_window_max"
ACTIVATIONS: dict[int, Callable[[Array], Array]] = {
    RELU: jax.nn.relu,
    SILU: jax.nn.silu,
    TANH_GELU: jax.nn.gelu,
    GELU: functools.partial(jax.nn.gelu, approximate=False),
}
FEW_CHANNELS = 8  # A map with fewer fills no vector, so XLA does its arithmetic.
LARGE_DENSE = 2**14  # From this many weights on, a dense layer runs as a 1 x 1 convolution.
WIDEST_POOL = 16  # The place of a window's largest value must fit into a byte.


def fuse(function: Callable[..., Any], machine: Machine) -> Callable[..., Any]:
    """Return a function that computes the same, to rounding, with the kernels.

    Its arguments and results are trees of arrays. Only what is float32 is fused.
    """

    def fused(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _interpret(machine, traced, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), map(_computed, results))

    return fused


class Squared(NamedTuple):
    """The square of some maps. If only its sums are wanted, it is never computed."""

    maps: Pending


class Step(NamedTuple):
    """One equation, or the several that make up an activation."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    equation: Any = None
    activation: int | None = None


def _computed(value: Any) -> Array:
    if isinstance(value, Squared):
        return jnp.square(value.maps.value())
    return value.value() if isinstance(value, Pending) else value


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
        elif _is_maps(inputs[0]):
            write(step.outputs, [Pending.of(inputs[0], machine).activated(step.activation)])
        else:
            write(step.outputs, [ACTIVATIONS[step.activation](_computed(inputs[0]))])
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
    if has_layers and name in ("scan", "checkpoint", "remat2"):  # `nn.scan` and `nn.remat`
        body = equation.params["jaxpr"]
        avals = [variable.aval for variable in getattr(body, "jaxpr", body).invars]
        new = jax.make_jaxpr(lambda *a: [*map(_computed, _interpret(machine, body, a))])(*avals)
        if not new.consts:
            new = new if isinstance(body, core.ClosedJaxpr) else new.jaxpr
            equation = equation.replace(params=equation.params | {"jaxpr": new})
    return bind(equation, [*map(_computed, inputs)])


def _steps(jaxpr: Any) -> list[Step]:
    """List the equations, with those that are exactly one of the activations as one step."""
    equations, steps, index = jaxpr.eqns, [], 0
    uses = Counter(variables_in([v for each in equations for v in each.invars] + [*jaxpr.outvars]))
    while index < len(equations):
        first = equations[index]
        step, length = Step(first.invars, first.outvars, first), 1
        x: Any = next(iter(variables_in(first.invars)), None)
        is_maps = x is not None and x.aval.ndim > 1 and x.aval.dtype == jnp.float32
        for activation, wanted in _activations(x.aval.shape).items() if is_maps else ():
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


# The rules. Each returns the result of its equation, or None to leave that to XLA.


def _is_maps(value: Any) -> bool:
    if isinstance(value, Pending | Squared):
        return isinstance(value, Pending)
    *pixels, channels = jnp.shape(value) or (1,)
    return len(pixels) == 3 and channels >= FEW_CHANNELS and min(pixels[1:]) > 1 and pixels[0] > 0


def _as_maps(machine: Machine, x: Any, shape: tuple[int, ...]) -> Pending:
    """Return `x` such that the kernels see it with these four axes."""
    return (
        x if isinstance(x, Pending) and x.maps_shape == shape else Pending.of(_computed(x), machine)
    )


def _at_precision(machine: Machine, equation: Any) -> Machine:
    is_exact = equation.params["precision"] not in (None, (lax.Precision.DEFAULT,) * 2)
    return machine._replace(precision="float32") if is_exact else machine


def _convolution(machine: Machine, equation: Any, x: Any, kernel: Any) -> Pending | None:
    options, kernel = equation.params, _computed(kernel)
    window = kernel.shape[:2]
    padding: Any = tuple((int(before), int(after)) for before, after in options["padding"])
    is_depthwise = kernel.shape[2:] == (1, options["feature_group_count"]) != (1, 1)
    counts = 1 if is_depthwise else options["feature_group_count"], options["batch_group_count"]
    if (
        options["dimension_numbers"] != NHWC
        or {*counts, *options["lhs_dilation"], *options["rhs_dilation"]} != {1}
        or not all(
            0 <= pad < side for pads, side in zip(padding, window, strict=True) for pad in pads
        )
    ):
        return None
    strides = tuple(options["window_strides"])
    convolution = Convolution(window, strides, padding, kernel.shape[3], is_depthwise)
    maps = _as_maps(machine, x, equation.invars[0].aval.shape)
    return maps.convolved(convolution, kernel, _at_precision(machine, equation))


def _dense(machine: Machine, equation: Any, x: Any, kernel: Any) -> Pending | None:
    left, right = (variable.aval for variable in equation.invars)
    is_plain = equation.params["dimension_numbers"] == (((left.ndim - 1,), (0,)), ((), ()))
    if not is_plain or left.ndim < 2 or right.ndim != 2 or right.size < LARGE_DENSE:
        return None
    convolution = Convolution((1, 1), (1, 1), ((0, 0), (0, 0)), right.shape[1])
    maps = x if isinstance(x, Pending) else Pending.of(_computed(x), machine)
    result = maps.convolved(
        convolution, _computed(kernel)[None, None], _at_precision(machine, equation)
    )
    return _reshape(machine, equation, result)


def _max_pool(machine: Machine, equation: Any, x: Any) -> Pending | None:
    options, shape = equation.params, equation.invars[0].aval.shape
    if len(shape) != 4:
        return None
    window, stride = options["window_dimensions"][1], options["window_strides"][1]
    padding = int(options["padding"][1][0])
    is_plain = (
        tuple(options["window_dimensions"]) == (1, window, window, 1)
        and tuple(options["window_strides"]) == (1, stride, stride, 1)
        and tuple(options["padding"]) == ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0))
        and {*options["base_dilation"], *options["window_dilation"]} == {1}
    )
    if not is_plain or not 1 < window <= WIDEST_POOL or not 0 <= padding < window:
        return None
    return _as_maps(machine, x, shape).pooled(Pool(window, stride, padding))


def _arithmetic(machine: Machine, equation: Any, left: Any, right: Any) -> Pending | Squared | None:
    name, shape = equation.primitive.name, equation.outvars[0].aval.shape
    shapes = [variable.aval.shape for variable in equation.invars]
    if name in ("add", "mul") and (shapes[0] != shape or not _is_maps(left)):
        left, right, shapes = right, left, shapes[::-1]
    if shapes[0] != shape or not _is_maps(left) or isinstance(right, Squared):
        return None
    maps = Pending.of(left, machine)
    if name == "mul" and isinstance(right, Pending) and maps.equals(right):
        return Squared(maps)
    if set(shapes[1][:-1]) <= {1}:  # a number for each channel, or one for all
        number = jnp.ravel(_computed(right)).astype(jnp.float32)
        if name in ("add", "sub"):
            return maps.plus(number if name == "add" else -number)
        return maps.times(number if name == "mul" else 1 / number)
    if name == "add" and shapes[1] == shape:
        return maps.added_to(Pending.of(right, machine))
    return None


def _square(machine: Machine, equation: Any, x: Any) -> Squared | None:
    return Squared(x) if isinstance(x, Pending) and equation.params.get("y", 2) == 2 else None


def _sum(machine: Machine, equation: Any, x: Any) -> Array | None:
    maps = x.maps if isinstance(x, Squared) else x
    if not isinstance(maps, Pending) or tuple(equation.params["axes"]) != tuple(
        range(len(maps.shape) - 1)
    ):
        return None
    return maps.channel_sums(of_squares=isinstance(x, Squared))


def _reshape(machine: Machine, equation: Any, x: Any) -> Pending | None:
    shape = equation.outvars[0].aval.shape
    if (
        not isinstance(x, Pending)
        or shape[-1:] != x.shape[-1:]
        or len(shape) < 2
        or equation.params.get("dimensions")
    ):
        return None
    return dataclasses.replace(x, shape=shape)


RULES: dict[str, Callable[..., Any]] = {
    CONVOLUTION: _convolution,
    "dot_general": _dense,
    MAX_POOL: _max_pool,
    **dict.fromkeys(("add", "sub", "mul", "div"), _arithmetic),
    **dict.fromkeys(("square", "integer_pow"), _square),
    "reduce_sum": _sum,
    "reshape": _reshape,
}
