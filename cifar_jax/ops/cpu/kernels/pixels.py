"""What happens to a row of pixels as it is loaded or stored, forwards and backwards.

BatchNorm's scale and shift, a residual sum, an activation, a pool and BatchNorm's sums would each
be a pass over memory. Here they work on a row that is in the cache anyway.

A function covers `count` channels from `first` on. It touches no others in the layer's buffers.
"""

import math

from cifar_jax.ops.cpu.buffers import Buffers
from cifar_jax.ops.cpu.kernels.activations import activated
from cifar_jax.ops.cpu.kernels.vectors import (
    WIDTH,
    Pointer,
    Vector,
    bytes_at,
    floats,
    if_equal,
    if_greater,
    inline,
    kernel,
    load,
    load_bytes,
    load_first,
    splat,
    store_bytes,
    store_first,
)
from cifar_jax.ops.cpu.plan import IDENTITY, Plan


@kernel("fi")
def clear(target: Pointer, count: int) -> None:
    for c in range(0, count, WIDTH):
        store_first(target + c, count - c, splat(0.0))


@kernel("fi fi ii")
def copy(
    source: Pointer, source_pitch: int, target: Pointer, target_pitch: int, rows: int, count: int
) -> None:
    if source_pitch == count and target_pitch == count:
        rows, count = 1, rows * count
    for _ in range(rows):
        for c in range(0, count, WIDTH):
            store_first(target + c, count - c, load_first(source + c, count - c))
        source, target = source + source_pitch, target + target_pitch


@kernel("fi ii ii ii fi ii")
def _affine(
    x: Pointer, x_pitch: int,
    other_address: int, other_start: int,
    coefficients: int, activation: int,
    channels: int, first: int,
    target: Pointer, target_pitch: int,
    pixels: int, count: int,
) -> None:  # fmt: skip
    """target = activation(gain · x + offset + other_gain · other); with no coefficients, x."""
    if not coefficients:
        copy(x, x_pitch, target, target_pitch, pixels, count)
        return
    other, gain = floats(other_address) + other_start, floats(coefficients) + first
    offset, other_gain = gain + channels, gain + 2 * channels
    for _ in range(pixels):
        for c in range(0, count, WIDTH):
            n = count - c
            z = load_first(gain + c, n) * load_first(x + c, n) + load_first(offset + c, n)
            if other_address:
                z = z + load_first(other_gain + c, n) * load_first(other + c, n)
            store_first(target + c, n, activated(z, activation)[0])
        x, other, target = x + x_pitch, other + channels, target + target_pitch


@kernel("fi fi ii fii")
def _add_sums(
    a: Pointer, a_pitch: int, b: Pointer, b_pitch: int, pixels: int, count: int,
    sums: Pointer, products_at: int, with_total: int,
) -> None:  # fmt: skip
    """Add each channel's sum of a · b to `sums + products_at`, and if asked that of a to `sums`."""
    for c in range(0, count, WIDTH):
        n, total, products = count - c, splat(0.0), splat(0.0)
        for pixel in range(pixels):
            value = load_first(a + (pixel * a_pitch + c), n)
            total = total + value
            products = products + value * load_first(b + (pixel * b_pitch + c), n)
        at = sums + (c + products_at)
        store_first(at, n, products + load_first(at, n))
        if with_total:
            store_first(sums + c, n, total + load_first(sums + c, n))


@kernel("PB ii ii fi")
def load_input(
    plan: Plan, buffers: Buffers, image: int, row: int, first: int, count: int,
    target: Pointer, pitch: int,
) -> None:  # fmt: skip
    """Make one row of the layer's input from x."""
    width, channels = plan.x.width, plan.x.channels
    start = (image * plan.x.height + row) * width * channels + first
    _affine(
        floats(buffers.x) + start, channels, buffers.other, start, buffers.coefficients,
        plan.activation, channels, first, target, pitch, width, count,
    )  # fmt: skip


@inline
def _larger(best: Vector, winner: Vector, value: Vector, tap: int) -> tuple[Vector, Vector]:
    """A NaN must come through a pool, or training would not notice that it has diverged."""
    larger = if_equal(value, value, if_greater(value, best, value, best), value)
    return larger, if_greater(value, best, splat(tap), winner)


@kernel("PB iii ii fii")
def store_output(
    plan: Plan, buffers: Buffers, part: int, image: int, row: int, first: int, count: int,
    rows: Pointer, row_pitch: int, pitch: int,
) -> None:  # fmt: skip
    """Store one row of y. `rows` is where the image's first row would be, before any pool."""
    width, channels = plan.pooled.width, plan.y.channels
    line = (image * plan.pooled.height + row) * width
    y, window = floats(buffers.y) + (line * channels + first), plan.pool.window
    winners = buffers.winners
    first_winner = bytes_at(winners) + (line * (channels + WIDTH) + first)
    if window == 1:
        _affine(
            rows + row * row_pitch, pitch, buffers.residual, line * channels + first, buffers.final,
            plan.final_activation, channels, first, y, channels, width, count,
        )  # fmt: skip
    elif window == 2 and plan.pool.stride == 2 and not plan.pool.padding:  # the usual pool
        for pixel in range(width):
            at = rows + (2 * row * row_pitch + 2 * pixel * pitch)
            for c in range(0, count, WIDTH):
                best, winner = _larger(load(at + c), splat(0.0), load(at + (c + pitch)), 1)
                best, winner = _larger(best, winner, load(at + (c + row_pitch)), 2)
                best, winner = _larger(best, winner, load(at + (c + row_pitch + pitch)), 3)
                store_first(y + (pixel * channels + c), count - c, best)
                if winners:
                    store_bytes(first_winner + (pixel * (channels + WIDTH) + c), winner)
    else:
        top = row * plan.pool.stride - plan.pool.padding
        i_start, i_stop = max(-top, 0), min(window, plan.y.height - top)
        for pixel in range(width):
            left = pixel * plan.pool.stride - plan.pool.padding
            j_start, j_stop = max(-left, 0), min(window, plan.y.width - left)
            for c in range(0, count, WIDTH):
                best, winner = splat(-math.inf), splat(i_start * window + j_start)
                for i in range(i_start, i_stop):
                    for j in range(j_start, j_stop):
                        value = load(rows + ((top + i) * row_pitch + (left + j) * pitch + c))
                        best, winner = _larger(best, winner, value, i * window + j)
                store_first(y + (pixel * channels + c), count - c, best)
                if winners:
                    store_bytes(first_winner + (pixel * (channels + WIDTH) + c), winner)
    if buffers.sums:
        sums = floats(buffers.sums) + (2 * part * channels + first)
        _add_sums(y, channels, y, channels, width, count, sums, channels, 1)


@kernel("PB ii ii fi")
def finish_before_pool(
    plan: Plan, buffers: Buffers, image: int, row: int, first: int, count: int,
    pixels: Pointer, pitch: int,
) -> None:  # fmt: skip
    """Apply the final coefficients and activation to a row, in place."""
    width, channels = plan.y.width, plan.y.channels
    start = (image * plan.y.height + row) * width * channels + first
    _affine(
        pixels, pitch, buffers.residual, start, buffers.final, plan.final_activation, channels,
        first, pixels, pitch, width, count,
    )  # fmt: skip


@kernel("PBf ii ii fi")
def load_gradient(
    plan: Plan, buffers: Buffers, scratch: Pointer, image: int, row: int, first: int, count: int,
    target: Pointer, pitch: int,
) -> None:  # fmt: skip
    """Make one row of the gradient before the pool: the reverse of `store_output`.

    The sums of y and of y² were results too, so their gradients add an offset and a multiple of y.
    """
    window, stride, padding = plan.pool.window, plan.pool.stride, plan.pool.padding
    width, channels, full_width = plan.pooled.width, plan.y.channels, plan.y.width
    pooled, pooled_pitch = target, pitch
    if window > 1:
        pooled, pooled_pitch = scratch + plan.scratch.pooled, count
        clear(target, (full_width - 1) * pitch + count)
    lowest = max((row + padding - window) // stride + 1, 0)
    for pooled_row in range(lowest, min((row + padding) // stride + 1, plan.pooled.height)):
        line = (image * plan.pooled.height + pooled_row) * width
        start = line * channels + first
        _affine(
            floats(buffers.dy) + start, channels, buffers.y, start, buffers.d_sums, IDENTITY,
            channels, first, pooled, pooled_pitch, width, count,
        )  # fmt: skip
        if window == 1:
            return
        tap = (row + padding - pooled_row * stride) * window
        for pixel in range(width):
            left = pixel * stride - padding
            winners = bytes_at(buffers.winners) + ((line + pixel) * (channels + WIDTH) + first)
            for j in range(max(-left, 0), min(window, full_width - left)):
                at, number = target + (left + j) * pitch, splat(tap + j)
                for c in range(0, count, WIDTH):
                    gradient = load_first(pooled + (pixel * count + c), count - c)
                    share = if_equal(load_bytes(winners + c), number, gradient, splat(0.0))
                    store_first(at + c, count - c, load_first(at + c, count - c) + share)


@kernel("PB iii ii fi")
def store_gradient(
    plan: Plan, buffers: Buffers, part: int, image: int, row: int, first: int, count: int,
    gradient: Pointer, pitch: int,
) -> None:  # fmt: skip
    """Store one row of dx, and add to the coefficients' gradients: the reverse of `load_input`."""
    width, channels, activation = plan.x.width, plan.x.channels, plan.activation
    start, has_other = (image * plan.x.height + row) * width * channels + first, buffers.other
    dx, d_other = floats(buffers.dx) + start, floats(buffers.d_other) + start
    if not buffers.coefficients:
        copy(gradient, pitch, dx, channels, width, count)
        return
    x, other = floats(buffers.x) + start, floats(buffers.other) + start
    gains = floats(buffers.coefficients) + first
    for pixel in range(width):
        for c in range(0, count, WIDTH):
            n, at, here = count - c, pixel * channels + c, gradient + (pixel * pitch + c)
            gain, other_gain = load_first(gains + c, n), load_first(gains + (2 * channels + c), n)
            z = gain * load_first(x + at, n) + load_first(gains + (channels + c), n)
            if has_other:
                z = z + other_gain * load_first(other + at, n)
            dz = load_first(here, n) * activated(z, activation)[1]
            store_first(here, n, dz)
            store_first(dx + at, n, dz * gain)
            if has_other:
                store_first(d_other + at, n, dz * other_gain)
    d_offset = floats(buffers.d_coefficients) + ((3 * part + 1) * channels + first)
    _add_sums(gradient, pitch, x, channels, width, count, d_offset, -channels, 1)
    if has_other:
        _add_sums(gradient, pitch, other, channels, width, count, d_offset, channels, 0)
