"""A depthwise convolution, which has one filter for each channel and so no matrix product."""

from cifar_jax.ops.cpu.kernels.tiles import taps_of
from cifar_jax.ops.cpu.kernels.vectors import (
    WIDTH,
    Pointer,
    kernel,
    load,
    load_first,
    splat,
    store,
    store_first,
)
from cifar_jax.ops.cpu.plan import SIDE_BY_SIDE, Plan


@kernel("Pf ff i")
def filter_line(plan: Plan, scratch: Pointer, taps: Pointer, pixels: Pointer, reverse: int) -> None:
    """Compute a line of tiles of `pixels`, or with `reverse` add to the gradient of the `taps`.

    It takes SIDE_BY_SIDE tiles at a time, so that no sum has to wait for its own last term.
    """
    down, across, channels, pitch = plan.down, plan.across, plan.x.channels, plan.source_pitch
    step, apart, tiles = across.step * channels, across.tile * plan.block, across.tiles
    for group in range(down.groups * across.groups):
        i, j = group // across.groups, group % across.groups
        (first_row, height, top), (first_column, width, left) = taps_of(down, i), taps_of(across, j)
        source = scratch + (plan.scratch.source + top * pitch + left * channels)
        target = pixels + (i * plan.target_pitch + j * plan.block)
        first = first_row * across.taps + first_column
        next_row, next_column = down.tile * across.taps * channels, across.tile * channels
        if plan.backward:  # The kernel is flipped.
            first, next_row, next_column = (
                down.taps * across.taps - 1 - first,
                -next_row,
                -next_column,
            )
        for c in range(0, channels, WIDTH):
            n, corner = channels - c, taps + (first * channels + c)
            for tile in range(0, 0 if reverse else tiles, SIDE_BY_SIDE):
                s0 = s1 = s2 = s3 = splat(0.0)
                for row in range(height):
                    at, tap = source + (row * pitch + tile * step + c), corner + row * next_row
                    for _ in range(width):
                        weight = load_first(tap, n)
                        s0, s1 = s0 + weight * load(at), s1 + weight * load(at + step)
                        s2, s3 = (
                            s2 + weight * load(at + 2 * step),
                            s3 + weight * load(at + 3 * step),
                        )
                        at, tap = at + channels, tap + next_column
                to = target + (tile * apart + c)
                store(to, s0)
                store(to + apart, s1)
                store(to + 2 * apart, s2)
                store(to + 3 * apart, s3)
            for row in range(height if reverse else 0):
                for column in range(width):
                    s0 = s1 = s2 = s3 = splat(0.0)
                    at, to = source + (row * pitch + column * channels + c), target + c
                    for _ in range(0, tiles, SIDE_BY_SIDE):
                        s0, s1 = s0 + load(to) * load(at), s1 + load(to + apart) * load(at + step)
                        s2 = s2 + load(to + 2 * apart) * load(at + 2 * step)
                        s3 = s3 + load(to + 3 * apart) * load(at + 3 * step)
                        at, to = at + SIDE_BY_SIDE * step, to + SIDE_BY_SIDE * apart
                    tap = corner + (row * next_row + column * next_column)
                    store_first(tap, n, load_first(tap, n) + ((s0 + s1) + (s2 + s3)))
