"""BatchNorm's training pass: Ioffe and Szegedy, 2015, arXiv:1502.03167."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from cifar_jax.ops.context import current

Channels = Float[Array, "channels"]
Saved = tuple[Array, Array, Array, Array]


def batch_norm(
    x: Float[Array, "*batch channels"], scale: Channels, bias: Channels, epsilon: float
) -> tuple[Float[Array, "*batch channels"], Channels, Channels]:
    """`x` normalised over the batch on all devices, its mean, and its unbiased variance.

    The gradient is written out: it takes two sums and one pass, a third of what autodiff does.
    """
    axis_name = current().axis_name
    function = _normalize if current().reference else _normalize_with_gradient
    y, mean, variance = function(x, scale, bias, epsilon, axis_name)
    count = _count(x, axis_name)
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance) * (count / max(count - 1, 1))


def _count(x: Array, axis_name: str | None) -> int:
    return x.size // x.shape[-1] * (lax.axis_size(axis_name) if axis_name else 1)


def _sums(a: Array, b: Array) -> Array:
    """Each channel's sum of a and of a · b, on this device."""
    wide = jnp.promote_types(a.dtype, jnp.float32)
    a, b = (part.reshape(-1, part.shape[-1]).astype(wide) for part in (a, b))
    return jnp.stack([a.sum(0), (a * b).sum(0)])


def _means(sums: Array, x: Array, axis_name: str | None) -> Array:
    return (lax.psum(sums, axis_name) if axis_name else sums) / _count(x, axis_name)


def _normalize(
    x: Array, scale: Array, bias: Array, epsilon: float, axis_name: str | None
) -> tuple[Array, Array, Array]:
    mean, mean_square = _means(_sums(x, x), x, axis_name)
    variance = jnp.maximum(mean_square - mean**2, 0)
    gain = scale * lax.rsqrt(variance + epsilon)
    return (x * gain + (bias - mean * gain)).astype(x.dtype), mean, variance


def _forward(
    x: Array, scale: Array, bias: Array, epsilon: float, axis_name: str | None
) -> tuple[tuple[Array, Array, Array], Saved]:
    y, mean, variance = _normalize(x, scale, bias, epsilon, axis_name)
    return (y, mean, variance), (x, scale, mean, lax.rsqrt(variance + epsilon))


def _backward(
    epsilon: float, axis_name: str | None, saved: Saved, cotangents: tuple[Array, Array, Array]
) -> tuple[Array, Array, Array]:
    """With z the standardised x: dx = scale / deviation · (dy - mean(dy) - z · mean(dy · z))."""
    (x, scale, mean, inverse_deviation), dy = saved, cotangents[0]
    d_bias, dy_x = _sums(dy, x)
    d_scale = (dy_x - mean * d_bias) * inverse_deviation
    mean_dy, mean_dy_z = _means(jnp.stack([d_bias, d_scale]), x, axis_name)
    slope = inverse_deviation * mean_dy_z
    dx = scale * inverse_deviation * (dy - x * slope + (mean * slope - mean_dy))
    return dx.astype(x.dtype), d_scale, d_bias


_normalize_with_gradient = jax.custom_vjp(_normalize, nondiff_argnums=(3, 4))
_normalize_with_gradient.defvjp(_forward, _backward)
