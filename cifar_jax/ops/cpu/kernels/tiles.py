"""From rows of pixels to the rows of a product, and back: Winograd's transforms, or patches.

Everything here stays within a thread's scratch memory, which has room for whole vectors.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from cifar_jax.ops.cpu import winograd
from cifar_jax.ops.cpu.kernels.vectors import (
    FLOAT_LANES,
    FLOATS,
    INTEGER,
    WIDTH,
    Pointer,
    inline,
    instruction,
    kernel,
    load,
    load_lanes,
    store,
    store_lanes,
)
from cifar_jax.ops.cpu.plan import LINE, SLICE, Axis, Plan
from cifar_jax.ops.cpu.winograd import INPUT, KERNEL, KERNEL_GRADIENT, OUTPUT, OUTPUT_GRADIENT

MATRICES = {
    8 * kind + tile: matrix
    for tile in winograd.POINTS
    for kind, matrix in enumerate(winograd.transforms(tile))
}


def _write_matrix_product(builder: Any, matrix: np.ndarray, inputs: list[Any]) -> list[Any]:
    """Write out `matrix @ inputs` term by term. A 0 costs nothing, and a 1 no multiplication."""
    results = []
    for row in matrix:
        total = None
        for column in sorted(np.flatnonzero(row), key=lambda column: row[column] != 1):
            factor = FLOAT_LANES([float(np.float32(row[column]))] * WIDTH)
            term = builder.fmul(factor, inputs[column], flags=("contract",))
            total = term if total is None else builder.fadd(total, term, flags=("contract",))
        results.append(total)
    return results


@instruction(
    types.none, INTEGER, FLOATS, INTEGER, INTEGER, FLOATS, INTEGER, INTEGER, INTEGER, INTEGER
)
def _apply_matrix(
    builder: Any, number: Any,
    source: Any, source_step: Any, source_next: Any,
    target: Any, target_step: Any, target_next: Any,
    repeats: Any, count: Any,
) -> None:  # fmt: skip
    """Multiply `MATRICES[number]` with pixels that lie a step apart, for `count` channels.

    It is repeated for the next pixels. Each matrix gets a loop of its own, with its numbers in it.
    """
    whole = number.type

    def pixel(start: Any, step: Any, index: int, following: Any, repeat: Any, c: Any) -> Any:
        offset = builder.add(builder.mul(step, whole(index)), builder.mul(following, repeat))
        return builder.gep(start, [builder.add(offset, c)])

    for key, matrix in MATRICES.items():
        with (
            builder.if_then(builder.icmp_signed("==", number, whole(key))),
            cgutils.for_range(builder, repeats) as repeat,
            cgutils.for_range_slice(builder, whole(0), count, whole(WIDTH)) as (c, _),
        ):
            inputs = [
                load_lanes(builder, pixel(source, source_step, i, source_next, repeat.index, c))
                for i in range(matrix.shape[1])
            ]
            for i, value in enumerate(_write_matrix_product(builder, matrix, inputs)):
                at = pixel(target, target_step, i, target_next, repeat.index, c)
                store_lanes(builder, at, value)


@kernel("i fii fii ii")
def _transform_axis(
    number: int, source: Pointer, source_step: int, source_next: int,
    target: Pointer, target_step: int, target_next: int, repeats: int, count: int,
) -> None:  # fmt: skip
    _apply_matrix(
        number, source, source_step, source_next, target, target_step, target_next, repeats, count
    )


@kernel("Pfi fii fii i")
def transform(
    plan: Plan, scratch: Pointer, kind: int,
    source: Pointer, source_row: int, source_column: int,
    target: Pointer, target_row: int, target_column: int,
    count: int,
) -> None:  # fmt: skip
    """Apply one of Winograd's matrices to a tile, down its columns and then along its rows."""
    down, across, halfway = plan.down.tile, plan.across.tile, scratch + plan.scratch.halfway
    columns = 3 if kind == KERNEL else across if kind == OUTPUT_GRADIENT else across + 2
    rows = 3 if kind == KERNEL_GRADIENT else down if kind == OUTPUT else down + 2
    for c in range(0, count, SLICE):
        some, pitch = min(SLICE, count - c), columns * SLICE
        _transform_axis(
            8 * kind + down, source + c, source_row, source_column,
            halfway, pitch, SLICE, columns, some,
        )  # fmt: skip
        _transform_axis(
            8 * kind + across, halfway, SLICE, pitch,
            target + c, target_column, target_row, rows, some,
        )  # fmt: skip


@kernel("Ai")
def taps_of(axis: Axis, place: int) -> tuple[int, int, int]:
    """For a pixel at this place in a patch's tile: its first tap, how many it has, and their start.

    Only the gradient of a strided convolution has tiles of more than one pixel. There a pixel meets
    every `tile`-th tap of the kernel.
    """
    tap = (axis.reach - place) % axis.tile
    count = (axis.taps - tap + axis.tile - 1) // axis.tile
    return tap, count, (place - axis.reach + tap) // axis.tile + axis.before


@kernel("Pi")
def terms_of(plan: Plan, group: int) -> int:
    """Return the length of a group's rows."""
    if plan.winograd:
        return plan.source.channels
    down = taps_of(plan.down, group // plan.across.groups)[1]
    return down * taps_of(plan.across, group % plan.across.groups)[1] * plan.source.channels


@inline
def plane(plan: Plan, pitch: int) -> int:
    """Return the distance from one group's rows to the next's."""
    return plan.chunk * pitch + LINE


@kernel("fi fi ii")
def _copy_vectors(
    source: Pointer, source_pitch: int, target: Pointer, target_pitch: int, rows: int, count: int
) -> None:
    for _ in range(rows):
        for c in range(0, count, WIDTH):
            store(target + c, load(source + c))
        source, target = source + source_pitch, target + target_pitch


@kernel("Pf iii")
def spread(plan: Plan, scratch: Pointer, column: int, tiles: int, place: int) -> None:
    """Turn some neighbouring tiles of the source into rows, from row `place` of the chunk on."""
    channels, pitch, groups = plan.source.channels, plan.row_pitch, plan.across.groups
    step, apart = plan.across.step * channels, plane(plan, pitch)
    source = scratch + (plan.scratch.source + column * step)
    rows = scratch + (plan.scratch.rows + place * pitch)
    if plan.winograd:
        for tile in range(tiles):
            transform(
                plan, scratch, INPUT, source + tile * step, plan.source_pitch, channels,
                rows + tile * pitch, groups * apart, apart, channels,
            )  # fmt: skip
        return
    for i in range(plan.down.groups):
        _, height, top = taps_of(plan.down, i)
        for j in range(groups):
            _, width, left = taps_of(plan.across, j)
            for tap in range(height):
                _copy_vectors(
                    source + ((top + tap) * plan.source_pitch + left * channels), step,
                    rows + ((i * groups + j) * apart + tap * width * channels), pitch,
                    tiles, width * channels,
                )  # fmt: skip


@kernel("Pf ff iii")
def collect(
    plan: Plan, scratch: Pointer, pixels: Pointer, products: Pointer, tiles: int, count: int,
    reverse: int,
) -> None:  # fmt: skip
    """Turn products into neighbouring tiles of pixels, or with `reverse` do the transpose."""
    pitch, groups = plan.product_pitch, plan.across.groups
    block, line = plan.block, plan.target_pitch
    step, apart = plan.across.tile * block, plane(plan, pitch)
    if plan.winograd:
        for tile in range(tiles):
            here, there = pixels + tile * step, products + tile * pitch
            if reverse:
                transform(
                    plan, scratch, OUTPUT_GRADIENT, here, line, block,
                    there, groups * apart, apart, count,
                )  # fmt: skip
            else:
                transform(
                    plan, scratch, OUTPUT, there, groups * apart, apart, here, line, block, count
                )
        return
    for i in range(plan.down.groups):
        for j in range(groups):
            here, there = pixels + (i * line + j * block), products + (i * groups + j) * apart
            if reverse:
                _copy_vectors(here, step, there, pitch, tiles, count)
            else:
                _copy_vectors(there, pitch, here, step, tiles, count)
