"""A whole layer, a few tiles at a time, so that nothing but its input and result leaves the cache.

A *piece* of work is one part of the lines of tiles, for one block of the target's channels. Pieces
share nothing that they write, so any thread may take any, and the result is always the same.
"""

from cifar_jax.ops.cpu.buffers import Buffers
from cifar_jax.ops.cpu.kernels.depthwise import filter_line
from cifar_jax.ops.cpu.kernels.pixels import (
    clear,
    copy,
    finish_before_pool,
    load_gradient,
    load_input,
    store_gradient,
    store_output,
)
from cifar_jax.ops.cpu.kernels.product import (
    pair_columns,
    pair_rows,
    product,
)
from cifar_jax.ops.cpu.kernels.tiles import collect, plane, spread, terms_of
from cifar_jax.ops.cpu.kernels.vectors import COLUMNS, Pointer, floats, inline, kernel
from cifar_jax.ops.cpu.kernels.weights import pack
from cifar_jax.ops.cpu.plan import CONVOLVE, PACK, PASS, Plan


@kernel("PBf i ii ii fi")
def _load_row(
    plan: Plan, buffers: Buffers, scratch: Pointer, of_gradient: int, image: int, row: int,
    first: int, count: int, target: Pointer, pitch: int,
) -> None:  # fmt: skip
    """Load a row of dy or of the input. Above and below the image it is zeros."""
    maps = plan.y if of_gradient else plan.x
    if row < 0 or row >= maps.height:
        clear(target, maps.width * pitch)
    elif of_gradient:
        load_gradient(plan, buffers, scratch, image, row, first, count, target, pitch)
    else:
        load_input(plan, buffers, image, row, first, count, target, pitch)


@kernel("PBf iii")
def _load_source(
    plan: Plan, buffers: Buffers, scratch: Pointer, image: int, line: int, continues: int
) -> None:
    """Load the rows that a line of tiles reads. Those that the line above read too are reused."""
    down, pitch, channels = plan.down, plan.source_pitch, plan.source.channels
    rows = scratch + plan.scratch.source
    kept = max(down.window - down.step, 0) if continues and line else 0
    copy(rows + down.step * pitch, pitch, rows, pitch, kept, pitch)
    for i in range(kept, down.window):
        _load_row(
            plan, buffers, scratch, plan.backward, image, line * down.step - down.before + i,
            0, channels, rows + (i * pitch + plan.across.before * channels), channels,
        )  # fmt: skip


@kernel("PBf iii ii")
def _store_target(
    plan: Plan, buffers: Buffers, scratch: Pointer, part: int, image: int, line: int,
    first: int, count: int,
) -> None:  # fmt: skip
    """Store the strip of rows that ends with this line of tiles, if one does."""
    if (line + 1) % plan.strip and line + 1 < plan.down.tiles:
        return
    top = (line - line % plan.strip) * plan.down.tile
    bottom = min((line + 1) * plan.down.tile, plan.target.height)
    pitch, block, window = plan.target_pitch, plan.block, plan.pool.window
    rows = scratch + (plan.scratch.target - top * pitch)
    for row in range(top, bottom):
        if plan.backward:
            store_gradient(plan, buffers, part, image, row, first, count, rows + row * pitch, block)
            continue
        if window > 1 and buffers.final:
            finish_before_pool(plan, buffers, image, row, first, count, rows + row * pitch, block)
        if row % window == window - 1:
            store_output(
                plan, buffers, part, image, row // window, first, count, rows, pitch, block
            )


@kernel("Pf fi ii")
def _multiply(
    plan: Plan, scratch: Pointer, weights: Pointer, group: int, tiles: int, count: int
) -> None:
    """products = rows @ weights, for one group."""
    pitch, terms = plan.row_pitch, terms_of(plan, group)
    rows = scratch + (plan.scratch.rows + group * plane(plan, pitch))
    products = scratch + (plan.scratch.products + group * plane(plan, plan.product_pitch))
    if plan.bfloat16:
        pair_columns(rows, scratch + plan.scratch.pairs, pitch, tiles, terms)
        rows, terms = scratch + plan.scratch.pairs, (terms + 1) // 2
    for c in range(0, count, COLUMNS):
        matrix = c // COLUMNS * plan.down.groups * plan.across.groups + group
        product(
            plan.bfloat16, rows, pitch, 1, weights + matrix * plan.weight_pitch, COLUMNS,
            products + c, plan.product_pitch, tiles, terms, 0,
        )  # fmt: skip


@kernel("Pf iii")
def _add_weight_gradient(plan: Plan, scratch: Pointer, group: int, tiles: int, count: int) -> None:
    """d_weights += rowsᵀ @ the partner's rows, for one group."""
    pitch, terms = plan.row_pitch, terms_of(plan, group)
    rows = scratch + (plan.scratch.rows + group * plane(plan, pitch))
    partner = scratch + (plan.scratch.partner_rows + group * plane(plan, plan.product_pitch))
    if plan.bfloat16:
        pair_rows(rows, scratch + plan.scratch.pairs, pitch, tiles, terms)
        pair_rows(partner, partner, plan.product_pitch, tiles, count)
        rows, tiles = scratch + plan.scratch.pairs, (tiles + 1) // 2
    for c in range(0, count, COLUMNS):
        matrix = c // COLUMNS * plan.down.groups * plan.across.groups + group
        d_weights = scratch + (plan.scratch.d_weights + matrix * plan.weight_pitch)
        product(
            plan.bfloat16, rows, 1, pitch, partner + c, plan.product_pitch,
            d_weights, COLUMNS, terms, tiles, 1,
        )  # fmt: skip


@kernel("PBf ii ii")
def _load_partner(
    plan: Plan, buffers: Buffers, scratch: Pointer, image: int, line: int, first: int, count: int
) -> None:
    """Load what stands in the target's place: the input for a source of dy, and else dy."""
    for i in range(plan.down.tile):
        _load_row(
            plan, buffers, scratch, 1 - plan.backward, image, line * plan.down.tile + i,
            first, count, scratch + (plan.scratch.partner + i * plan.target_pitch), plan.block,
        )  # fmt: skip


@inline
def _tiles_in_line(plan: Plan, index: int, begin: int, end: int) -> tuple[int, int, int]:
    """Of a chunk's tiles in one line: their first column, their count and their place in it."""
    start = index * plan.across.tiles
    tile = max(start, begin)
    return tile - start, min(start + plan.across.tiles, end) - tile, tile - begin


@inline
def _target_line(plan: Plan, scratch: Pointer, line: int) -> Pointer:
    return scratch + (plan.scratch.target + line % plan.strip * plan.down.tile * plan.target_pitch)


@kernel("PBf iii ii")
def _convolve(
    plan: Plan, buffers: Buffers, scratch: Pointer, part: int, start: int, stop: int,
    first: int, count: int,
) -> None:  # fmt: skip
    """Compute the lines of tiles from `start` to `stop`, and their share of `d_kernel`."""
    down, across, at = plan.down, plan.across, plan.scratch
    groups, tile_width = down.groups * across.groups, across.tile * plan.block
    has_target = buffers.kernel or buffers.weights  # If not, only the kernel's gradient is wanted.
    weights = scratch + at.weights
    if buffers.weights:
        weights = floats(buffers.weights) + first // COLUMNS * groups * plan.weight_pitch
    elif has_target:
        pack(plan, scratch, floats(buffers.kernel), weights, first, count, 0)

    end = start * across.tiles
    clear(scratch + at.d_weights, at.size - at.d_weights)
    while end < stop * across.tiles:
        begin, end = end, min(end + plan.chunk, stop * across.tiles)
        first_line, last_line = begin // across.tiles, (end - 1) // across.tiles

        for index in range(first_line, last_line + 1):  # Spread.
            image, line = index // down.tiles, index % down.tiles
            column, tiles, place = _tiles_in_line(plan, index, begin, end)
            if column == 0:
                _load_source(plan, buffers, scratch, image, line, index - start)
            spread(plan, scratch, column, tiles, place)
            if buffers.d_kernel:
                if column == 0:
                    _load_partner(plan, buffers, scratch, image, line, first, count)
                rows = scratch + (at.partner_rows + place * plan.product_pitch)
                pixels = scratch + (at.partner + column * tile_width)
                collect(plan, scratch, pixels, rows, tiles, count, 1)

        for group in range(groups):  # Multiply.
            if has_target:
                _multiply(plan, scratch, weights, group, end - begin, count)
            if buffers.d_kernel:
                _add_weight_gradient(plan, scratch, group, end - begin, count)

        for index in range(first_line, last_line + 1 if has_target else 0):  # Collect.
            image, line = index // down.tiles, index % down.tiles
            column, tiles, place = _tiles_in_line(plan, index, begin, end)
            rows = scratch + (at.products + place * plan.product_pitch)
            pixels = _target_line(plan, scratch, line) + column * tile_width
            collect(plan, scratch, pixels, rows, tiles, count, 0)
            if column + tiles == across.tiles:
                _store_target(plan, buffers, scratch, part, image, line, first, count)

    if buffers.d_kernel:
        size = down.taps * across.taps * plan.x.channels * plan.y.channels
        d_kernel = floats(buffers.d_kernel) + part * size
        pack(plan, scratch, d_kernel, scratch + at.d_weights, first, count, 1)


@kernel("PBf iii")
def _line_by_line(
    plan: Plan, buffers: Buffers, scratch: Pointer, part: int, start: int, stop: int
) -> None:
    """A layer with no matrix product stores each line as soon as it has loaded it."""
    channels, pitch = plan.x.channels, plan.source_pitch
    rows = scratch + (plan.scratch.source + plan.across.before * channels)
    size = plan.down.taps * plan.across.taps * channels
    d_kernel = floats(buffers.d_kernel) + part * size
    clear(d_kernel, size if buffers.d_kernel else 0)
    for index in range(start, stop):
        image, line = index // plan.down.tiles, index % plan.down.tiles
        _load_source(plan, buffers, scratch, image, line, index - start)
        if buffers.d_kernel:
            _load_partner(plan, buffers, scratch, image, line, 0, channels)
            filter_line(plan, scratch, d_kernel, scratch + plan.scratch.partner, 1)
        if buffers.kernel:
            filter_line(plan, scratch, floats(buffers.kernel), _target_line(plan, scratch, line), 0)
            _store_target(plan, buffers, scratch, part, image, line, 0, channels)
        elif plan.job == PASS and plan.backward:
            store_gradient(plan, buffers, part, image, line, 0, channels, rows, channels)
        elif plan.job == PASS:
            origin = rows + (plan.down.before - line * plan.down.step) * pitch
            store_output(plan, buffers, part, image, line, 0, channels, origin, pitch, channels)


@kernel("Pi")
def _first_line(plan: Plan, part: int) -> int:
    line = plan.batch * plan.down.tiles * part // plan.parts
    return line - line % plan.down.tiles % plan.strip


@kernel("PBfi")
def do_piece(plan: Plan, buffers: Buffers, scratch: Pointer, piece: int) -> None:
    """Do one piece of the plan's job."""
    channels, part, first = (
        plan.target.channels,
        piece % plan.parts,
        piece // plan.parts * plan.block,
    )
    count = min(plan.block, channels - first)
    if plan.job == PACK:
        panel = first // COLUMNS * plan.down.groups * plan.across.groups * plan.weight_pitch
        pack(
            plan, scratch, floats(buffers.kernel), floats(buffers.weights) + panel, first, count, 0
        )
        return
    sums, rows = (buffers.d_coefficients, 3) if plan.backward else (buffers.sums, 2)
    for row in range(rows if sums else 0):
        clear(floats(sums) + ((part * rows + row) * channels + first), count)
    # The padding of these rows is never written again, so it stays zero.
    clear(scratch + plan.scratch.source, plan.scratch.target - plan.scratch.source)
    clear(scratch + plan.scratch.partner, plan.scratch.pooled - plan.scratch.partner)
    start, stop = _first_line(plan, part), _first_line(plan, part + 1)
    if plan.job == CONVOLVE:
        _convolve(plan, buffers, scratch, part, start, stop, first, count)
    else:
        _line_by_line(plan, buffers, scratch, part, start, stop)
