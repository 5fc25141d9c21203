"""The arrays that a kernel reads and writes, and the shapes that its plan needs of them."""

from typing import NamedTuple

from cifar_jax.ops.cpu.plan import DEPTHWISE, Plan, Tile

ENTRY_WORDS = 8  # describe each buffer to the kernel: its name, dtype, rank and shape


class Buffers(NamedTuple):
    """The arrays that a kernel may be given. Inside it each is an address, or 0 if it is absent.

    The layer's input is activation(gain · x + offset + other_gain · other), with those three rows
    of numbers in `coefficients`. `final` does the same for the convolution's result and `residual`,
    and `d_sums` for dy and y.
    """

    x: int
    other: int
    coefficients: int
    kernel: int
    weights: int  # the kernel, transformed and packed ahead of time
    residual: int
    final: int
    y: int
    winners: int  # where in each of the pool's windows the largest value was
    sums: int  # of y and of y², for each channel
    dy: int
    d_sums: int
    dx: int
    d_other: int
    d_coefficients: int
    d_kernel: int
    scratch: int
    team: int  # what the threads share


class Team(NamedTuple):
    """What the threads of one call share."""

    buffers: Buffers
    plan: int  # its address
    api: int  # the address of XLA's functions
    future: int  # XLA waits for it
    started: int  # threads
    finished: int  # threads
    taken: int  # pieces of work


def buffer_shapes(plan: Plan, tile: Tile) -> dict[str, tuple[tuple[int, ...], str]]:
    """Return the shape and the dtype that the plan needs of each buffer."""
    x, y, channels = (plan.batch, *plan.x), (plan.batch, *plan.pooled), plan.y.channels
    inputs = 1 if plan.job == DEPTHWISE else plan.x.channels
    kernel = (plan.down.taps, plan.across.taps, inputs, channels)
    panels = -(-channels // tile.columns)
    floats = {
        **dict.fromkeys(("x", "other", "dx", "d_other"), x),
        **dict.fromkeys(("y", "dy"), y),
        **dict.fromkeys(("final", "d_sums"), (3, channels)),
        "coefficients": (3, plan.x.channels),
        "kernel": kernel,
        "weights": (panels, plan.down.groups * plan.across.groups, plan.weight_pitch),
        "residual": (plan.batch, *plan.y),
        "sums": (plan.parts, 2, channels),
        "d_coefficients": (plan.parts, 3, plan.x.channels),
        "d_kernel": (plan.parts, *kernel),
        "scratch": (plan.threads, plan.scratch.size),
    }
    return {name: (shape, "float32") for name, shape in floats.items()} | {
        "winners": ((*y[:3], channels + tile.width), "uint8"),
        "team": ((8 * (len(Buffers._fields) + len(Team._fields)),), "uint8"),
    }
