"""The operations that our layers are made of: convolution, max-pooling and batch normalisation.

Accelerators use XLA's own operations. On a CPU those are slow, above all their gradients, so the
other modules of this package compute the same values in a faster way. You can skip them on a first
reading: `settings(reference=True)` turns them off.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from cifar_jax.ops.convolution import choose_factoring, convolve
from cifar_jax.ops.passes import Pair
from cifar_jax.ops.pooling import tuned_max_pool

LARGE_KERNEL = 2**16  # From this many weights on, a CPU trains a dense layer as a convolution.

Channels = Float[Array, "channels"]
Saved = tuple[Array, Array, Array, Array]  # what BatchNorm's forward pass keeps for its gradient


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the operations must know about the computation that they are traced into.

    A network is called as `net(x, train)`, which leaves no room for these. So they are kept in a
    context variable: `settings` sets them, and `current` reads them.
    """

    reference: bool = False  # Use XLA's own operations on every platform.
    training: bool = False
    precision: str = "float32"  # of the products; `auto` is bfloat16 wherever that is faster
    half_activations: bool = False  # Keep feature maps in bfloat16 too, for accelerators.
    keep_dtypes: bool = False  # Even then, a convolution returns the dtype of its inputs.
    axis_name: str | None = None  # the mapped axis that the batch is divided over
    chunked: bool = False  # A device is one CPU core, so convolve as many images as fit its cache.
    fresh_statistics: bool = False  # BatchNorm replaces its running statistics with this batch's.


_CURRENT = ContextVar("settings", default=Settings())  # noqa: B039  (it is frozen)


def current() -> Settings:
    """Return the settings of the innermost `settings` block."""
    return _CURRENT.get()


@contextmanager
def settings(**changes: Any) -> Iterator[None]:
    """Change some of the `Settings` within the block.

    Enter it inside the function that is jitted. JAX's caches know nothing of it, so a change made
    outside would not cause the function to be traced again.
    """
    token = _CURRENT.set(dataclasses.replace(current(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def _by_platform(*operands: Array, cpu: Callable[..., Any], default: Callable[..., Any]) -> Any:
    """Call `cpu` on a CPU and `default` elsewhere.

    The choice is made at compile time, so an export suits each of its platforms.
    """
    if current().reference:
        return default(*operands)
    return lax.platform_dependent(*operands, cpu=cpu, default=default)


def image_keys(key: Array, count: int) -> Array:
    """Return a random key for each of this device's `count` images.

    A key depends on the image's place in the whole batch, and not on the number of devices.
    """
    axis_name = current().axis_name
    first = count * lax.axis_index(axis_name) if axis_name else 0
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(count))


def conv(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "kh kw inputs outputs"],
    strides: Pair = (1, 1),
    padding: tuple[Pair, Pair] = ((1, 1), (1, 1)),
    pool: bool = False,
) -> Float[Array, "batch new_height new_width outputs"]:
    """Convolve `x` with the kernel, after padding it with zeros.

    As in PyTorch, the kernel is not flipped. With `pool`, a 2 x 2 max-pool follows in the same
    pass.
    """
    settings = current()
    dtype = jnp.bfloat16 if settings.half_activations else jnp.result_type(x, kernel)

    def native(x: Array, kernel: Array) -> Array:
        x, kernel = x.astype(dtype), kernel.astype(dtype)
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)
        return _reference_max_pool(y) if pool else y

    def tuned(x: Array, kernel: Array) -> Array:
        wide = jnp.promote_types(dtype, jnp.float32)
        x, kernel = x.astype(wide), kernel.astype(wide)
        factoring = choose_factoring(x, kernel, strides, padding, settings.precision)
        return convolve(x, kernel, factoring, settings.chunked, pool).astype(dtype)

    y = _by_platform(x, kernel, cpu=tuned, default=native)
    return y.astype(jnp.result_type(x, kernel)) if settings.keep_dtypes else y


def dense(x: Float[Array, "batch inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """Return `x @ kernel`. A CPU trains a large one as a 1 x 1 convolution, which is faster."""
    if x.ndim != 2 or kernel.size < LARGE_KERNEL or not current().training:
        return x @ kernel

    def tuned(x: Array, kernel: Array) -> Array:
        y = conv(x[:, None, None], kernel[None, None], padding=((0, 0), (0, 0)))
        return y[:, 0, 0].astype(jnp.result_type(x, kernel))

    return _by_platform(x, kernel, cpu=tuned, default=jnp.matmul)


def max_pool(
    x: Float[Array, "batch height width channels"],
    window: int = 2,
    stride: int = 2,
    padding: int = 0,
) -> Float[Array, "batch new_height new_width channels"]:
    """Return the largest value of each window, for each channel.

    As in PyTorch, a last odd row or column is dropped, and among equal values the first gets the
    gradient.

    Args:
        x: The feature maps.
        window: The side of the square window.
        stride: The distance between two windows.
        padding: How far the windows reach beyond each edge.

    Example:
        >>> import jax.numpy as jnp
        >>> from cifar_jax.models import max_pool
        >>> max_pool(jnp.arange(16.0).reshape(1, 4, 4, 1))[0, :, :, 0].tolist()
        [[5.0, 7.0], [13.0, 15.0]]
    """
    return _by_platform(
        x,
        cpu=lambda x: tuned_max_pool(x, window, stride, padding),
        default=lambda x: _reference_max_pool(x, window, stride, padding),
    )


def _reference_max_pool(x: Array, window: int = 2, stride: int = 2, padding: int = 0) -> Array:
    pads = ((0, 0), (padding, padding), (padding, padding), (0, 0))
    lowest = np.array(-np.inf, x.dtype)
    return lax.reduce_window(
        x, lowest, lax.max, (1, window, window, 1), (1, stride, stride, 1), pads
    )


def batch_norm(
    x: Float[Array, "*batch channels"], scale: Channels, bias: Channels, epsilon: float
) -> tuple[Float[Array, "*batch channels"], Channels, Channels]:
    """Return `x` normalised over the batch on all devices, its mean and its unbiased variance.

    This is BatchNorm's training pass (Ioffe and Szegedy, 2015, arXiv:1502.03167). Its gradient is
    written by hand: that takes two sums and one pass, a third of what autodiff does.
    """
    axis_name = current().axis_name
    function = _normalize if current().reference else _normalize_with_gradient
    y, mean, variance = function(x, scale, bias, epsilon, axis_name)
    count = _count(x, axis_name)
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance) * (count / max(count - 1, 1))


def _count(x: Array, axis_name: str | None) -> int:
    return x.size // x.shape[-1] * (lax.axis_size(axis_name) if axis_name else 1)


def _sums(a: Array, b: Array) -> Array:
    """Return each channel's sum of a and of a · b, on this device."""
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
