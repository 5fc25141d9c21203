"""The equations that the kernels can do. A rule returns the result, or None to leave it to XLA."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from cifar_jax.ops.cpu.pending import Pending
from cifar_jax.ops.cpu.plan import Convolution, Machine, Pool
from cifar_jax.ops.jaxprs import CONVOLUTION

NHWC = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
MAX_POOL = "reduce_window_max"
FEW_CHANNELS = 8  # A map with fewer fills no vector, so XLA does its arithmetic.
LARGE_DENSE = 2**14  # From this many weights on, a dense layer runs as a 1 x 1 convolution.
WIDEST_POOL = 16  # The place of a window's largest value must fit into a byte.


class Squared(NamedTuple):
    """The square of some maps. If only its sums are wanted, it is never computed."""

    maps: Pending


def computed(value: Any) -> Array:
    """Return the value as an array, which launches whatever was put off for it."""
    if isinstance(value, Squared):
        return jnp.square(value.maps.value())
    return value.value() if isinstance(value, Pending) else value


def is_maps(value: Any) -> bool:
    """Return whether the value is feature maps whose arithmetic is worth putting off."""
    if isinstance(value, Pending | Squared):
        return isinstance(value, Pending)
    *pixels, channels = jnp.shape(value) or (1,)
    return len(pixels) == 3 and channels >= FEW_CHANNELS and min(pixels[1:]) > 1 and pixels[0] > 0


def _as_maps(machine: Machine, x: Any, shape: tuple[int, ...]) -> Pending:
    """Return `x` such that the kernels see it with these four axes."""
    return (
        x if isinstance(x, Pending) and x.maps_shape == shape else Pending.of(computed(x), machine)
    )


def _at_precision(machine: Machine, equation: Any) -> Machine:
    is_exact = equation.params["precision"] not in (None, (lax.Precision.DEFAULT,) * 2)
    return machine._replace(precision="float32") if is_exact else machine


def convolution_of(equation: Any) -> Convolution | None:
    """Return the geometry of a convolution's equation, or None if the kernels cannot do it."""
    options, kernel = equation.params, equation.invars[1].aval
    window, strides = kernel.shape[:2], tuple(options["window_strides"])
    padding: Any = tuple((int(before), int(after)) for before, after in options["padding"])
    is_depthwise = kernel.shape[2:] == (1, options["feature_group_count"]) != (1, 1)
    counts = 1 if is_depthwise else options["feature_group_count"], options["batch_group_count"]
    if (
        kernel.dtype != jnp.float32
        or options["dimension_numbers"] != NHWC
        or {*counts, *options["lhs_dilation"], *options["rhs_dilation"]} != {1}
        or not all(0 <= pad < window[axis] for axis in (0, 1) for pad in padding[axis])
    ):
        return None
    return Convolution(window, strides, padding, kernel.shape[3], is_depthwise)


def _convolution(machine: Machine, equation: Any, x: Any, kernel: Any) -> Pending | None:
    convolution = convolution_of(equation)
    if convolution is None:
        return None
    maps = _as_maps(machine, x, equation.invars[0].aval.shape)
    return maps.convolved(convolution, computed(kernel), _at_precision(machine, equation))


def _dense(machine: Machine, equation: Any, x: Any, kernel: Any) -> Pending | None:
    left, right = (variable.aval for variable in equation.invars)
    is_plain = equation.params["dimension_numbers"] == (((left.ndim - 1,), (0,)), ((), ()))
    if not is_plain or left.ndim < 2 or right.ndim != 2 or right.size < LARGE_DENSE:
        return None
    convolution = Convolution((1, 1), (1, 1), ((0, 0), (0, 0)), right.shape[1])
    maps = x if isinstance(x, Pending) else Pending.of(computed(x), machine)
    result = maps.convolved(
        convolution, computed(kernel)[None, None], _at_precision(machine, equation)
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
    if name in ("add", "mul") and (shapes[0] != shape or not is_maps(left)):
        left, right, shapes = right, left, shapes[::-1]
    if shapes[0] != shape or not is_maps(left) or isinstance(right, Squared):
        return None
    maps = Pending.of(left, machine)
    if name == "mul" and isinstance(right, Pending) and maps.equals(right):
        return Squared(maps)
    if set(shapes[1][:-1]) <= {1}:  # a number for each channel, or one for all
        number = jnp.ravel(computed(right)).astype(jnp.float32)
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
