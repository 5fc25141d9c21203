"""The operations that our layers are made of: convolution, max-pooling and batch normalisation.

These are XLA's own operations, and accelerators run them as they stand. On a CPU they are slow, so
`cpu/` finds them in the traced network and computes the same values with fused kernels.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from cifar_jax.ops.cpu.plan import Machine, Pair

Channels = Float[Array, "channels"]


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the operations must know about the computation that they are traced into.

    A network is called as `net(x, train)`, which leaves no room for these. So they are kept in a
    context variable: `settings` sets them, and `current` reads them.
    """

    machine: Machine | None = None  # A training pass uses the CPU's kernels for this machine.
    training: bool = False
    half_activations: bool = False  # Keep feature maps in bfloat16 too, for accelerators.
    keep_dtypes: bool = False  # Even then, a convolution returns the dtype of its inputs.
    axis_name: str | None = None  # the mapped axis that the batch is divided over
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
) -> Float[Array, "batch new_height new_width outputs"]:
    """Convolve `x` with the kernel, after padding it with zeros.

    As in PyTorch, the kernel is not flipped.
    """
    settings = current()
    dtype = jnp.bfloat16 if settings.half_activations else jnp.result_type(x, kernel)
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), strides, padding, dimension_numbers=layout
    )
    return y.astype(jnp.result_type(x, kernel)) if settings.keep_dtypes else y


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
    pads = ((0, 0), (padding, padding), (padding, padding), (0, 0))
    lowest = np.array(-np.inf, x.dtype)
    return lax.reduce_window(
        x, lowest, lax.max, (1, window, window, 1), (1, stride, stride, 1), pads
    )


def batch_norm(
    x: Float[Array, "*batch channels"], scale: Channels, bias: Channels, epsilon: float
) -> tuple[Float[Array, "*batch channels"], Channels, Channels]:
    """Return `x` normalised over the batch on all devices, its mean and its unbiased variance.

    This is BatchNorm's training pass (Ioffe and Szegedy, 2015, arXiv:1502.03167).
    """
    axis_name = current().axis_name
    count = x.size // x.shape[-1] * (lax.axis_size(axis_name) if axis_name else 1)
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    # Two sums are all that the devices must exchange, since the variance is E[x²] - E[x]².
    a, b = wide.reshape(-1, x.shape[-1]), wide.reshape(-1, x.shape[-1])
    sums = jnp.stack([a.sum(0), (a * b).sum(0)])
    mean, mean_square = (lax.psum(sums, axis_name) if axis_name else sums) / count
    variance = jnp.maximum(mean_square - mean**2, 0)
    gain = scale * lax.rsqrt(variance + epsilon)
    y = (wide * gain + (bias - mean * gain)).astype(x.dtype)
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance) * (count / max(count - 1, 1))
