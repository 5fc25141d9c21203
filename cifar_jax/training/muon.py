"""Muon: each kernel's update is made nearly orthogonal, so weak directions learn as fast as strong.

Jordan et al., 2024, https://kellerjordan.github.io/posts/muon. This is the form that the CIFAR-10
speed records use: three iterations, no scaling by shape, and kernels held at a fixed norm.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import DTypeLike

from cifar_jax import ops

ITERATIONS = 3
QUINTIC = (3.4576, -4.7391, 2.0843)
RESCALING_GAPS = (2, 17)  # steps between rescalings, at the start and at the end of the run


def orthogonalize(updates: Array, dtype: DTypeLike) -> Array:
    """Newton-Schulz: push the singular values of a matrix towards 1, and keep its directions."""
    wide = updates.shape[0] <= updates.shape[1]
    x = updates if wide else updates.T
    x = x / (jnp.linalg.norm(x) + 1e-7)
    a, b, c = QUINTIC

    def product(formula: str, left: Array, right: Array) -> Array:
        return ops.product(formula, left.astype(dtype), right.astype(dtype), x.dtype)

    for _ in range(ITERATIONS):
        gram = product("ik,jk->ij", x, x)
        x = a * x + product("ij,jk->ik", b * gram + c * product("ij,jk->ik", gram, gram), x)
    return x if wide else x.T


def scale_by_orthogonalizing() -> optax.GradientTransformation:
    def orthogonal(update: Array) -> Array:
        dtype = update.dtype if ops.current().precision == "float32" else jnp.bfloat16
        return orthogonalize(update.reshape(-1, update.shape[-1]), dtype).reshape(update.shape)

    return optax.stateless_with_tree_map(lambda update, _: orthogonal(update))


class RescalingState(NamedTuple):
    step: Array
    last: Array


def rescale_kernels(steps: int) -> optax.GradientTransformation:
    """Every few steps, bring each kernel back to the norm √outputs before it is updated.

    BatchNorm hides a kernel's scale, so this changes no output. It stops the growing norm from
    shrinking the effective rate; the gaps widen so that it does shrink late in the run.
    """

    def init(params: Any) -> RescalingState:
        return RescalingState(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, RescalingState]:
        step, (first, last) = state.step + 1, RESCALING_GAPS
        due = step - state.last >= first + (last - first) * state.step // steps

        def rescaled(update: Array, kernel: Array) -> Array:
            scale = kernel.shape[-1] ** 0.5 / jnp.maximum(jnp.linalg.norm(kernel.ravel()), 1e-12)
            return update + jnp.where(due, scale - 1, 0) * kernel

        return jax.tree.map(rescaled, updates, params), RescalingState(
            step, jnp.where(due, step, state.last)
        )

    return optax.GradientTransformation(init, update)
