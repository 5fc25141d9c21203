"""The one matrix product that every convolution and gradient comes down to.

A block of ROWS x COLUMNS sums stays in twelve registers. For each term, two loads of b and six of a
feed twelve multiply-adds, which keeps the CPU's arithmetic units busy.
"""

from typing import Any

from cifar_jax.ops.cpu.kernels.vectors import (
    WIDTH,
    Pointer,
    Vector,
    add_pairs,
    inline,
    kernel,
    load,
    load_first,
    paired,
    prefetch,
    splat,
    store,
)
from cifar_jax.ops.cpu.plan import ROWS


@inline
def _add_product(total: Vector, a: Vector, b: Vector) -> Vector:
    return total + a * b


@inline
def _store_row(c: Pointer, left: Vector, right: Vector, add: int) -> None:
    store(c, left + load(c) if add else left)
    store(c + WIDTH, right + load(c + WIDTH) if add else right)


def _product(step: Any) -> Any:
    """Return the product whose innermost operation is `step(total, a, b)`."""

    @kernel("fii fi fi iii")
    def product(
        a: Pointer, a_row: int, a_term: int,
        b: Pointer, b_term: int,
        c: Pointer, c_row: int,
        rows: int, terms: int, add: int,
    ) -> None:  # fmt: skip
        """c = a @ b, or with `add` c += a @ b, for COLUMNS columns and whole blocks of rows."""
        for row in range(0, rows, ROWS):
            at_a, at_b, at_c = a + row * a_row, b, c + row * c_row
            for line in range(ROWS):
                prefetch(at_c + line * c_row)
            l0 = l1 = l2 = l3 = l4 = l5 = r0 = r1 = r2 = r3 = r4 = r5 = splat(0.0)
            for _ in range(terms):
                left, right = load(at_b), load(at_b + WIDTH)
                t = splat(at_a[0])
                l0, r0 = step(l0, t, left), step(r0, t, right)
                t = splat(at_a[a_row])
                l1, r1 = step(l1, t, left), step(r1, t, right)
                t = splat(at_a[2 * a_row])
                l2, r2 = step(l2, t, left), step(r2, t, right)
                t = splat(at_a[3 * a_row])
                l3, r3 = step(l3, t, left), step(r3, t, right)
                t = splat(at_a[4 * a_row])
                l4, r4 = step(l4, t, left), step(r4, t, right)
                t = splat(at_a[5 * a_row])
                l5, r5 = step(l5, t, left), step(r5, t, right)
                at_a, at_b = at_a + a_term, at_b + b_term
            _store_row(at_c, l0, r0, add)
            _store_row(at_c + c_row, l1, r1, add)
            _store_row(at_c + 2 * c_row, l2, r2, add)
            _store_row(at_c + 3 * c_row, l3, r3, add)
            _store_row(at_c + 4 * c_row, l4, r4, add)
            _store_row(at_c + 5 * c_row, l5, r5, add)

    return product


_of_floats, _of_pairs = _product(_add_product), _product(add_pairs)


@kernel("i fii fi fi iii")
def product(
    bfloat16: int, a: Pointer, a_row: int, a_term: int, b: Pointer, b_term: int,
    c: Pointer, c_row: int, rows: int, terms: int, add: int,
) -> None:  # fmt: skip
    """Multiply floats, or with `bfloat16` the pairs that the functions below make."""
    if bfloat16:
        _of_pairs(a, a_row, a_term, b, b_term, c, c_row, rows, terms, add)
    else:
        _of_floats(a, a_row, a_term, b, b_term, c, c_row, rows, terms, add)


@kernel("ffiii")
def pair_rows(source: Pointer, target: Pointer, pitch: int, rows: int, count: int) -> None:
    """Round to bfloat16, and pair each row of the first half with one of the second."""
    half = (rows + 1) // 2
    for row in range(half):
        for c in range(row * pitch, row * pitch + count, WIDTH):
            high = load(source + (half * pitch + c)) if half + row < rows else splat(0.0)
            store(target + c, paired(load(source + c), high))


@kernel("ffiii")
def pair_columns(source: Pointer, target: Pointer, pitch: int, rows: int, count: int) -> None:
    """Round to bfloat16, and pair each column of the first half with one of the second."""
    half = (count + 1) // 2
    for _ in range(rows):
        for c in range(0, half, WIDTH):
            high = load_first(source + (half + c), count - half - c)
            store(target + c, paired(load(source + c), high))
        source, target = source + pitch, target + pitch
