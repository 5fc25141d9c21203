"""From a convolution's kernel to the weights that the product reads, and back for the gradient.

The weights lie in *panels* of COLUMNS output channels. Within a panel, each group has a matrix with
one row for each of its terms, so that the product reads it from start to end.
"""

from cifar_jax.ops.cpu.kernels.pixels import clear, copy
from cifar_jax.ops.cpu.kernels.product import pair_rows
from cifar_jax.ops.cpu.kernels.tiles import taps_of, terms_of, transform
from cifar_jax.ops.cpu.kernels.vectors import COLUMNS, Pointer, kernel
from cifar_jax.ops.cpu.plan import LINE, Plan
from cifar_jax.ops.cpu.winograd import KERNEL, KERNEL_GRADIENT


@kernel("Pf ii ii ii fi")
def _move_tap(
    plan: Plan, taps: Pointer, i: int, j: int, row: int, rows: int, column: int, columns: int,
    panel: Pointer, reverse: int,
) -> None:  # fmt: skip
    """Copy a block of tap (i, j) of the kernel into a panel, or with `reverse` out of it."""
    outputs = plan.y.channels
    if not reverse and columns < COLUMNS:
        clear(panel, rows * COLUMNS)
    if plan.backward:  # The kernel is flipped, and its inputs and outputs change places.
        i, j = plan.down.taps - 1 - i, plan.across.taps - 1 - j
    tap = taps + (i * plan.across.taps + j) * plan.x.channels * outputs
    if plan.backward:
        for c in range(columns):
            line = tap + ((column + c) * outputs + row)
            for r in range(rows):
                if reverse:
                    line[r] = panel[r * COLUMNS + c]
                else:
                    panel[r * COLUMNS + c] = line[r]
    elif reverse:
        copy(panel, COLUMNS, tap + (row * outputs + column), outputs, rows, columns)
    else:
        copy(tap + (row * outputs + column), outputs, panel, COLUMNS, rows, columns)


@kernel("Pf ff iii")
def pack(
    plan: Plan, scratch: Pointer, taps: Pointer, weights: Pointer, first: int, count: int,
    reverse: int,
) -> None:  # fmt: skip
    """Make the weights of `count` output channels, or with `reverse` the kernel's gradient."""
    channels, groups, apart = plan.source.channels, plan.across.groups, plan.weight_pitch
    block, size = scratch + plan.scratch.taps, LINE * COLUMNS
    for c in range(0, count, COLUMNS):
        panel = weights + c // COLUMNS * plan.down.groups * groups * apart
        column, columns = first + c, min(COLUMNS, count - c)
        for row in range(0, channels, LINE):
            rows, at = min(LINE, channels - row), panel + row * COLUMNS
            if plan.winograd:
                if reverse:
                    transform(
                        plan, scratch, KERNEL_GRADIENT, at, groups * apart, apart,
                        block, 3 * size, size, rows * COLUMNS,
                    )  # fmt: skip
                for tap in range(9):
                    _move_tap(
                        plan, taps, tap // 3, tap % 3, row, rows, column, columns,
                        block + tap * size, reverse,
                    )  # fmt: skip
                if not reverse:
                    transform(
                        plan, scratch, KERNEL, block, 3 * size, size,
                        at, groups * apart, apart, rows * COLUMNS,
                    )  # fmt: skip
                continue
            for group in range(plan.down.groups * groups):
                top, height, _ = taps_of(plan.down, group // groups)
                left, width, _ = taps_of(plan.across, group % groups)
                for tap in range(height * width):
                    i, j = (
                        top + tap // width * plan.down.tile,
                        left + tap % width * plan.across.tile,
                    )
                    there = at + (group * apart + tap * channels * COLUMNS)
                    _move_tap(plan, taps, i, j, row, rows, column, columns, there, reverse)
        if plan.bfloat16 and not reverse:
            for group in range(plan.down.groups * groups):
                matrix = panel + group * apart
                pair_rows(matrix, matrix, COLUMNS, terms_of(plan, group), COLUMNS)
