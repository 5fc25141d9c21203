"""The language that the kernels are written in: vectors of floats, pointers and records.

Left to itself, LLVM does not vectorise the kernels' loops. So a vector is a Numba type here, and
each operation on it is an *intrinsic*: a function that writes LLVM's instructions. A vector of any
width runs on any CPU, since LLVM splits it into the registers that there are.
"""

import operator
import os
import typing
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
)

from cifar_jax.ops.cpu.buffers import Buffers
from cifar_jax.ops.cpu.plan import Axis, Plan, Tile

TILE = Tile(*map(int, os.environ.get("CIFAR_JAX_TILE", "8 0").split()))  # type: ignore[arg-type]
WIDTH, COLUMNS = TILE.width, TILE.columns

# These exist only inside compiled code.
Vector: TypeAlias = Any
Pointer: TypeAlias = Any

# The kernels allocate nothing and raise nothing, so they need none of Numba's runtime.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
inline = register_jitable(forceinline=True, **OPTIONS)


def kernel(signature: str) -> Callable[[Any], Any]:
    """Compile a function for one signature, whose letters stand for the types in `KINDS`.

    Numba would otherwise compile it again for each constant that it is called with.
    """
    arguments = tuple(KINDS[letter] for letter in signature.replace(" ", ""))
    options: Any = OPTIONS | dict.fromkeys(("no_cpython_wrapper", "no_cfunc_wrapper"), True)
    return numba.njit(arguments, **options)


class VectorType(types.Type):
    """WIDTH floats."""


VECTOR, FLOATS, BYTES = (
    VectorType("vector"),
    types.CPointer(types.float32),
    types.CPointer(types.uint8),
)
INTEGER, WORDS = types.int64, types.CPointer(types.int64)
KINDS: dict[str, Any] = {"i": INTEGER, "f": FLOATS}
I32 = ir.IntType(32)
FLOAT_LANES, BIT_LANES = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(I32, WIDTH)


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOAT_LANES)


def instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function of an LLVM builder and of LLVM values into one that kernels can call."""

    def define(write: Callable[..., Any]) -> Any:
        def name() -> None: ...

        def typer(*given: Any) -> Any:
            return result(*arguments)

        @lower_builtin(name, *arguments)
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = write(builder, *values)
            return context.get_dummy_value() if value is None else value

        _declare(name, typer)
        return name

    return define


def _declare(function: Any, typer: Callable[..., Any]) -> None:
    """Tell Numba the signature of a call. `typer` gives None for unknown arguments."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return typer(*arguments)

    infer_global(function, types.Function(Template))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Write a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


# Pointers and records


def cast_to(kind: Any) -> Any:
    """Return a function that takes an address as a pointer or a record of this type."""

    @intrinsic
    def cast(_: Any, address: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(kind))

        return kind(INTEGER), write

    return cast


def layout(record: Any) -> np.dtype:
    """Return how a NamedTuple of 64-bit integers, and of other such tuples, lies in memory."""
    fields = typing.get_type_hints(record).items()
    return np.dtype([(name, "i8" if kind is int else layout(kind)) for name, kind in fields])


floats, words, bytes_at = cast_to(FLOATS), cast_to(WORDS), cast_to(BYTES)
KINDS |= {
    letter: numba.from_dtype(layout(record))
    for letter, record in {"P": Plan, "B": Buffers, "A": Axis}.items()
}
_declare(operator.add, lambda p, _: p(p, INTEGER) if isinstance(p, types.CPointer) else None)


@lower_builtin(operator.add, types.CPointer, INTEGER)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], values[1:])


# Loading and storing


def load_lanes(builder: Any, pointer: Any, lanes: Any = FLOAT_LANES) -> Any:
    """Write a load of a whole vector."""
    return builder.load(builder.bitcast(pointer, lanes.as_pointer()), align=1, typ=lanes)


def store_lanes(builder: Any, pointer: Any, value: Any) -> None:
    """Write a store of a whole vector."""
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, I32(0))
    return builder.shuffle_vector(first, first, BIT_LANES(None))


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = _broadcast(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", BIT_LANES(list(range(WIDTH))), limit)


load = instruction(VECTOR, FLOATS)(load_lanes)
store = instruction(types.none, FLOATS, VECTOR)(store_lanes)
splat = instruction(VECTOR, types.float32)(_broadcast)


@instruction(VECTOR, FLOATS, INTEGER)
def load_first(builder: Any, pointer: Any, count: Any) -> Any:
    """Load at most `count` floats. The other lanes are 0, and their memory is not touched."""
    value = cgutils.alloca_once(builder, FLOAT_LANES)
    is_whole = builder.icmp_signed(">=", count, count.type(WIDTH))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(load_lanes(builder, pointer), value)
        with part:
            operands = pointer, I32(4), _first_lanes(builder, count), FLOAT_LANES(None)
            name = f"llvm.masked.load.v{WIDTH}f32.p0"
            builder.store(call_llvm(builder, name, FLOAT_LANES, *operands), value)
    return builder.load(value)


@instruction(types.none, FLOATS, INTEGER, VECTOR)
def store_first(builder: Any, pointer: Any, count: Any, value: Any) -> None:
    """Store at most `count` floats."""
    is_whole = builder.icmp_signed(">=", count, count.type(WIDTH))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            store_lanes(builder, pointer, value)
        with part:
            operands = value, pointer, I32(4), _first_lanes(builder, count)
            call_llvm(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), *operands)


@instruction(VECTOR, BYTES)
def load_bytes(builder: Any, pointer: Any) -> Any:
    """Load WIDTH bytes, each as a float."""
    small = load_lanes(builder, pointer, ir.VectorType(ir.IntType(8), WIDTH))
    return builder.sitofp(builder.zext(small, BIT_LANES), FLOAT_LANES)


@instruction(types.none, BYTES, VECTOR)
def store_bytes(builder: Any, pointer: Any, value: Any) -> None:
    """Store whole numbers from 0 to 255, each as a byte."""
    whole = builder.fptosi(value, BIT_LANES)
    store_lanes(builder, pointer, builder.trunc(whole, ir.VectorType(ir.IntType(8), WIDTH)))


@instruction(types.none, FLOATS)
def prefetch(builder: Any, pointer: Any) -> None:
    """Start to bring this address into the cache. It need not be a valid one."""
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


# Arithmetic


def _define_arithmetic(function: Any, name: str) -> None:
    """Let an operator take two vectors, or a vector and a number."""

    def typer(*sides: Any) -> Any:
        kinds = [VECTOR if side == VECTOR else types.float32 for side in sides]
        return VECTOR(*kinds) if VECTOR in sides else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = (v if v.type == FLOAT_LANES else _broadcast(builder, v) for v in values)
        return getattr(builder, name)(*sides, flags=("contract",))  # a · b + c is one instruction

    _declare(function, typer)
    for sides in (VECTOR, VECTOR), (VECTOR, types.float32), (types.float32, VECTOR):
        lower_builtin(function, *sides)(lower)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


@instruction(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose for each lane. Where a or b is NaN, the result is `otherwise`."""
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_equal(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose for each lane. Where a or b is NaN, the result is `otherwise`."""
    return builder.select(builder.fcmp_ordered("==", a, b), then, otherwise)


def _bits(number: int) -> Any:
    return BIT_LANES([number] * WIDTH)


@instruction(VECTOR, VECTOR)
def power_of_two(builder: Any, exponent: Any) -> Any:
    """2ⁿ for a whole n from -126 to 127, which is written straight into the exponent's bits."""
    biased = builder.add(builder.fptosi(exponent, BIT_LANES), _bits(127))
    return builder.bitcast(builder.shl(biased, _bits(23)), FLOAT_LANES)


@instruction(VECTOR, VECTOR, VECTOR)
def paired(builder: Any, low: Any, high: Any) -> Any:
    """Round both to bfloat16, which is a float's upper half, and put a pair in each lane."""
    low, high = (builder.add(builder.bitcast(v, BIT_LANES), _bits(0x8000)) for v in (low, high))
    both = builder.or_(builder.lshr(low, _bits(16)), builder.and_(high, _bits(-0x10000)))
    return builder.bitcast(both, FLOAT_LANES)


class BFloat16(ir.Type):
    """LLVM has this type, and llvmlite has no class for it."""

    def _to_string(self) -> str:
        return "bfloat"


HALF_LANES = ir.VectorType(BFloat16(), 2 * WIDTH)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR)
def add_pairs(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Return `total` plus the dot product of each lane's two pairs of bfloat16."""
    if TILE.dot_products:
        a, b = (builder.bitcast(v, HALF_LANES) for v in (a, b))
        return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOAT_LANES, total, a, b)
    a, b = (builder.bitcast(v, BIT_LANES) for v in (a, b))
    for widen, operand in (builder.and_, _bits(-0x10000)), (builder.shl, _bits(16)):
        left, right = (builder.bitcast(widen(v, operand), FLOAT_LANES) for v in (a, b))
        total = builder.fadd(total, builder.fmul(left, right))
    return total
