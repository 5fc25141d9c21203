"""Sliding windows over NHWC maps, as whole-array slices, and the way back."""

from jax import Array, lax

from cifar_jax.ops.passes import one_pass, pad_axis

Pair = tuple[int, int]


def axis_taps(x: Array, axis: int, window: int, stride: int) -> list[Array]:
    """For each offset in the window, what every window reads there."""
    span = (x.shape[axis] - window) // stride * stride + 1
    return [lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(window)]


def taps(x: Array, window: Pair, strides: Pair) -> list[Array]:
    """The same over height and width, row by row."""
    rows = axis_taps(x, 1, window[0], strides[0])
    return [tap for row in rows for tap in axis_taps(row, 2, window[1], strides[1])]


def overlap_add(x: Array, axis: int, stride: int, padding: int, length: int) -> Array:
    """Merge `axis` and the next, a window's place and a tap in it, into the pixels they read."""
    places, window = x.shape[axis : axis + 2]
    cells = -(-(padding + length) // stride)  # of `stride` pixels; a window starts at each

    def add(x: Array) -> Array:
        x = pad_axis(x, axis + 1, 0, -window % stride)
        terms = []
        for k, tap in enumerate(range(0, min(window, cells * stride), stride)):
            cell = lax.slice_in_dim(x, tap, tap + stride, axis=axis + 1)
            terms.append(pad_axis(cell, axis, k, cells - places - k))
        return sum(terms[1:], terms[0])

    pixels = x if (window, places) == (stride, cells) else one_pass(add, x)
    pixels = pixels.reshape(*x.shape[:axis], cells * stride, *x.shape[axis + 2 :])
    return lax.slice_in_dim(pixels, padding, padding + length, axis=axis)
