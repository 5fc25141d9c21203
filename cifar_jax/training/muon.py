"""Muon: each kernel's update is made nearly orthogonal, so weak directions learn as fast as strong.

Jordan et al., 2024, https://kellerjordan.github.io/posts/muon. This is the form that the CIFAR-10
speed records use: three iterations, no scaling by shape, and kernels held at a fixed norm.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from cifar_jax.models.tracing.kernels import Kernels, path_name

ITERATIONS = 3
QUINTIC = (3.4576, -4.7391, 2.0843)
RESCALING_GAPS = (2, 17)  # steps between rescalings, at the start and at the end of the run


def orthogonalize(x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Newton-Schulz: push the singular values of a matrix towards 1, and keep its directions.

    An iteration is X ← X p(XᵀX). It takes XᵀX to p² XᵀX, so the iterations can run on that small
    matrix alone, and X is multiplied just once.
    """
    if x.shape[0] < x.shape[1]:
        return orthogonalize(x.T).T
    gram = x.T @ x
    norm = jnp.sqrt(jnp.trace(gram)) + 1e-12
    gram, identity = gram / norm / norm, jnp.eye(len(gram), dtype=x.dtype)
    (a, b, c), factors = QUINTIC, []
    with jax.default_matmul_precision("float32"):  # squaring has used up half of the digits
        for _ in range(ITERATIONS):
            factors.append(a * identity + b * gram + c * gram @ gram)
            gram = factors[-1] @ factors[-1] @ gram
        product = functools.reduce(jnp.matmul, factors)
    return x @ (product / norm)


def scale_by_orthogonalizing(kernels: Kernels) -> optax.GradientTransformation:
    """Orthogonalise each kernel's update, as a matrix from its inputs to its outputs."""

    def one(path: Any, update: Array) -> Array:
        return kernels[path_name(path)].each_matrix(orthogonalize, update)

    return optax.stateless(lambda updates, _: jax.tree.map_with_path(one, updates))


class RescalingState(NamedTuple):
    """The number of steps so far, and the step of the last rescaling."""

    step: Array
    last: Array


def rescale_kernels(kernels: Kernels, steps: int) -> optax.GradientTransformation:
    """Every few steps, bring each kernel back to the norm √outputs before it is updated.

    BatchNorm hides a kernel's scale, so this changes no output. It stops the growing norm from
    shrinking the effective rate; the gaps widen so that it does shrink late in the run.
    """

    def init(params: Any) -> RescalingState:
        return RescalingState(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, RescalingState]:
        step, (first, last) = state.step + 1, RESCALING_GAPS
        due = step - state.last >= first + (last - first) * state.step // steps

        def change(matrix: Array) -> Array:
            scale = matrix.shape[-1] ** 0.5 / jnp.maximum(jnp.linalg.norm(matrix.ravel()), 1e-12)
            return jnp.where(due, scale - 1, 0) * matrix

        def rescaled(path: Any, update: Array, kernel: Array) -> Array:
            return update + kernels[path_name(path)].each_matrix(change, kernel)

        return jax.tree.map_with_path(rescaled, updates, params), RescalingState(
            step, jnp.where(due, step, state.last)
        )

    return optax.GradientTransformation(init, update)
