"""The function that XLA calls: it checks what it is given, and shares the work among threads.

XLA's foreign function interface (FFI) passes a *call frame*, whose structs are declared in jaxlib's
`xla/ffi/api/c_api.h`. Each struct starts with its own size, so a changed layout can be noticed.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import jaxlib
import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from cifar_jax.ops.cpu.buffers import ENTRY_WORDS, Team
from cifar_jax.ops.cpu.kernels.jobs import do_piece
from cifar_jax.ops.cpu.kernels.vectors import (
    INTEGER,
    OPTIONS,
    cast_to,
    floats,
    instruction,
    kernel,
    layout,
    words,
)
from cifar_jax.ops.cpu.plan import Plan


class List(NamedTuple):
    """XLA_FFI_Args and XLA_FFI_Rets."""

    struct_size: int
    extension: int
    size: int
    kinds: int
    items: int


class Attributes(NamedTuple):
    """XLA_FFI_Attrs."""

    struct_size: int
    extension: int
    size: int
    kinds: int
    names: int
    items: int


class Frame(NamedTuple):
    """XLA_FFI_CallFrame."""

    struct_size: int
    extension: int
    api: int
    context: int
    stage: int
    arguments: List
    results: List
    attributes: Attributes
    future: int


class Buffer(NamedTuple):
    """XLA_FFI_Buffer."""

    struct_size: int
    extension: int
    dtype: int
    data: int
    rank: int
    shape: int


LIST_BYTES, ATTRIBUTES_BYTES, BUFFER_BYTES, PLAN_BYTES = (
    layout(record).itemsize for record in (List, Attributes, Buffer, Plan)
)
TEAM_FIELDS: Any = layout(Team).fields
STARTED_AT, FINISHED_AT, TAKEN_AT = (TEAM_FIELDS[n][1] for n in ("started", "finished", "taken"))
FRAME_BYTES = layout(Frame).itemsize - 8  # XLA does not count `future`.
as_frame, as_buffer, as_plan, as_team = (
    cast_to(numba.from_dtype(layout(record))) for record in (Frame, Buffer, Plan, Team)
)
ENUM = 0xFFFFFFFF  # An enum fills only the lower half of its word.
METADATA, ARRAY, INT64, INVALID_ARGUMENT = 1, 1, 5, 3

HEADER = Path(jaxlib.__file__).with_name("include").joinpath("xla/ffi/api/c_api.h").read_text()
MAJOR, MINOR = (
    int(re.findall(rf"define XLA_FFI_API_{n} (\d+)", HEADER)[0]) for n in ("MAJOR", "MINOR")
)
# XLA's functions follow six other words of XLA_FFI_Api, in the order of this jaxlib's header.
FUNCTIONS = re.findall(r"^  _XLA_FFI_API_STRUCT_FIELD\(XLA_FFI_(\w+)\)", HEADER, re.M)
PLACES = {name: 6 + number for number, name in enumerate(FUNCTIONS)}
CREATE_ERROR, DESTROY_ERROR = PLACES["Error_Create"], PLACES["Error_Destroy"]
CREATE_FUTURE, SET_AVAILABLE = PLACES["Future_Create"], PLACES["Future_SetAvailable"]
SCHEDULE = PLACES["ThreadPool_Schedule"]
WORD = ir.IntType(64)


@instruction(types.UniTuple(INTEGER, 2), *[INTEGER] * 6)
def _call_xla(builder: Any, api: Any, function: Any, count: Any, *fields: Any) -> Any:
    """Call a function of XLA's with a struct of `count` fields; return its error and field one."""
    values = [builder.mul(builder.add(count, WORD(2)), WORD(8)), WORD(0), *fields]
    struct = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, values))
    kind = ir.FunctionType(WORD, [struct.type]).as_pointer()
    address = builder.load(builder.gep(builder.inttoptr(api, WORD.as_pointer()), [function]))
    error = builder.call(builder.inttoptr(address, kind), [struct])
    return cgutils.pack_array(builder, [error, builder.extract_value(builder.load(struct), 2)])


@instruction(INTEGER, INTEGER)
def _count_up(builder: Any, address: Any) -> Any:
    """Add 1 to a counter that several threads share, and return what it was before."""
    return builder.atomic_rmw(
        "add", builder.inttoptr(address, WORD.as_pointer()), WORD(1), "seq_cst"
    )


@instruction(INTEGER)
def _complaint(builder: Any) -> Any:
    text = b"a CPU kernel of cifar-jax was given a call frame or a buffer that it does not expect\0"
    message = cgutils.global_constant(builder.module, "complaint", cgutils.make_bytearray(text))
    return builder.ptrtoint(message, WORD)


@kernel("i")
def _work(address: int) -> int:
    """Do pieces until none is left. The last thread to finish tells XLA."""
    team = as_team(address)
    plan, api, future = as_plan(team.plan), team.api, team.future
    scratch = floats(team.buffers.scratch) + _count_up(address + STARTED_AT) * plan.scratch.size
    threads, pieces = plan.threads, plan.parts * -(-plan.target.channels // plan.block)
    piece = _count_up(address + TAKEN_AT)
    while piece < pieces:
        do_piece(plan, team.buffers, scratch, piece)
        piece = _count_up(address + TAKEN_AT)
    if _count_up(address + FINISHED_AT) == threads - 1 and future:
        _call_xla(api, SET_AVAILABLE, 1, future, 0, 0)
    return 0


@numba.cfunc(INTEGER(INTEGER), **OPTIONS)
def task(address: int) -> int:
    """What one of XLA's threads runs."""
    return _work(address)


@instruction(INTEGER)
def _task_address(builder: Any) -> Any:
    llvm.add_symbol(task.native_name, task.address)
    kind = ir.FunctionType(WORD, [WORD])
    return builder.ptrtoint(
        cgutils.get_or_insert_function(builder.module, kind, task.native_name), WORD
    )


@kernel("ii")
def _buffer(address: int, index: int) -> Any:
    """Return one of the frame's buffers. The results are counted on from the arguments."""
    frame = as_frame(address)
    if index < frame.arguments.size:
        return as_buffer(words(frame.arguments.items)[index])
    return as_buffer(words(frame.results.items)[index - frame.arguments.size])


@kernel("i")
def _checked_plan(address: int) -> int:
    """Return the address of the frame's plan, or 0 unless all is as that plan needs it.

    The frame's one attribute is the plan, followed by an entry for each buffer: its place in
    `Buffers`, its dtype, its rank and its shape.
    """
    frame = as_frame(address)
    if (
        frame.struct_size < FRAME_BYTES
        or frame.arguments.struct_size != LIST_BYTES
        or frame.results.struct_size != LIST_BYTES
        or frame.attributes.struct_size != ATTRIBUTES_BYTES
        or frame.attributes.size != 1
    ):
        return 0
    count, array = (
        frame.arguments.size + frame.results.size,
        words(words(frame.attributes.items)[0]),
    )
    if array[0] & ENUM != INT64 or array[1] != PLAN_BYTES // 8 + count * ENTRY_WORDS:
        return 0
    for index in range(count):
        buffer, entry = _buffer(address, index), words(array[2] + PLAN_BYTES) + index * ENTRY_WORDS
        if (
            buffer.struct_size < BUFFER_BYTES
            or buffer.dtype & ENUM != entry[1]
            or buffer.rank != entry[2]
        ):
            return 0
        for axis in range(buffer.rank):
            if words(buffer.shape)[axis] != entry[3 + axis]:
                return 0
    return array[2]


@numba.cfunc(INTEGER(INTEGER), **OPTIONS)
def handler(address: int) -> int:
    """Return 0, or an error of XLA's."""
    frame = as_frame(address)
    if (
        frame.extension and words(frame.extension)[1] & ENUM == METADATA
    ):  # XLA asks for our version.
        words(words(frame.extension)[3])[3] = MAJOR | MINOR << 32
        return 0
    plan = _checked_plan(address)
    if not plan:
        return _call_xla(frame.api, CREATE_ERROR, 2, _complaint(), INVALID_ARGUMENT, 0)[0]

    count = frame.arguments.size + frame.results.size
    shared = _buffer(address, count - 1).data
    for index in range(TAKEN_AT // 8 + 1):
        words(shared)[index] = 0
    for index in range(count):
        words(shared)[words(plan + PLAN_BYTES)[index * ENTRY_WORDS]] = _buffer(address, index).data
    team, helpers = as_team(shared), as_plan(plan).threads - 1
    team.plan, team.api = plan, frame.api
    if helpers:
        # No thread waits for another. XLA waits for this future, which the last one fulfils.
        team.future = frame.future = _call_xla(frame.api, CREATE_FUTURE, 1, 0, 0, 0)[1]
    for _ in range(helpers):
        error = _call_xla(frame.api, SCHEDULE, 3, frame.context, _task_address(), shared)[0]
        if error:  # There is no pool of threads.
            _call_xla(frame.api, DESTROY_ERROR, 1, error, 0, 0)
            _work(shared)
    return _work(shared)
