"""The activations that the kernels know, with their slopes.

SiLU and both kinds of GELU are z · sigmoid(z · p(z²)), each for a polynomial p of its own.
"""

import math

from cifar_jax.ops.cpu.kernels.vectors import (
    Vector,
    if_greater,
    inline,
    power_of_two,
    splat,
)
from cifar_jax.ops.cpu.plan import GELU, IDENTITY, RELU, TANH_GELU

ROUNDER = 1.5 * 2**23  # Adding it to a float leaves no bits for a fraction.
T0, T1 = math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)  # GELU's tanh approximation
# These are fitted to the exact GELU for |z| up to 6, beyond which the sigmoid is 0 or 1. The
# largest error is 7e-8.
G0, G1, G2, G3 = 1.59576899, 7.26678207e-2, -6.59076208e-5, -1.10556505e-4
G4, G5, G6 = 7.94631509e-6, -2.67299344e-7, 3.61885392e-9


@inline
def _at_most(x: Vector, limit: float) -> Vector:
    """NaN becomes the limit too."""
    return if_greater(splat(limit), x, x, splat(limit))


@inline
def _sigmoid(x: Vector) -> Vector:
    """exp(-x) is 2ⁿ · exp(r) for a whole n and a small r, whose Taylor series is short."""
    x = _at_most(if_greater(x, splat(-80.0), x, splat(-80.0)), 80.0)
    n = (x * -1.44269504 + ROUNDER) - ROUNDER
    r = n * -0.69314718 - x
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return 1 / (1 + series * power_of_two(n))


@inline
def activated(z: Vector, activation: int) -> tuple[Vector, Vector]:
    """Return the activation's value and its slope. A NaN stays one."""
    zero, one = splat(0.0), splat(1.0)
    if activation == IDENTITY:
        return z, one
    if activation == RELU:
        return if_greater(zero, z, zero, z), if_greater(z, zero, one, zero)
    s, p, steepness = _at_most(z * z, 36.0), one, one  # The steepness is the slope of z · p(z²).
    if activation == TANH_GELU:
        p, steepness = T0 + s * T1, T0 + s * (3 * T1)
    elif activation == GELU:
        p = G0 + s * (G1 + s * (G2 + s * (G3 + s * (G4 + s * (G5 + s * G6)))))
        steepness = 7 * G3 + s * (9 * G4 + s * (11 * G5 + s * (13 * G6)))
        steepness = G0 + s * (3 * G1 + s * (5 * G2 + s * steepness))
    gate = _sigmoid(z * p)
    return z * gate, gate + z * gate * (1 - gate) * steepness
