"""Layers with PyTorch's defaults, and their initial weights.

You can use them in your own networks too.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from cifar_jax import ops

Maps = Float[Array, "batch height width channels"]
Activation = Callable[[Array], Array]
Initializer = Callable[[Array, tuple[int, ...]], Array]  # from a random key and a shape

SHARED_STREAM = "shared_dropout"  # random keys that are the same on every device
NONNEGATIVE = "nonnegative_"  # Training keeps a parameter with this prefix at 0 or above.
READOUT = f"{NONNEGATIVE}readout"  # the name of a non-negative kernel that gives the logits


def _parameter_name(name: str, nonnegative: bool) -> str:
    return NONNEGATIVE + name if nonnegative else name


class Conv(nn.Module):
    """A convolution that is padded by `size // 2` on every side, whatever its stride.

    Attributes:
        features: The number of output channels.
        size: The side of the square kernel.
        stride: The distance between two output pixels, in input pixels.
        use_bias: Whether a learnt bias is added.
        identity: Whether the first filters start as copies of the input channels.
        pool: Whether a 2 x 2 max-pool follows.
        nonnegative: Whether training keeps the kernel at 0 or above.
        kernel_init: The kernel's initialiser, in place of PyTorch's default.
    """

    features: int
    size: int = 3
    stride: int = 1
    use_bias: bool = True
    identity: bool = False
    pool: bool = False
    nonnegative: bool = False
    kernel_init: Initializer | None = None

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        shape = (self.size, self.size, x.shape[-1], self.features)
        initializer = uniform(math.prod(shape[:-1]))
        kernel_init = self.kernel_init or initializer
        kernel = self.param(
            _parameter_name("kernel", self.nonnegative),
            identity_first(kernel_init) if self.identity else kernel_init,
            shape,
        )
        bias = self.param("bias", initializer, shape[-1:]) if self.use_bias else None
        pad = (self.size // 2, self.size // 2)
        y = ops.conv(x, kernel, (self.stride, self.stride), (pad, pad))
        y = ops.max_pool(y) if self.pool and can_halve(x) else y
        return y if bias is None else y + bias.astype(y.dtype)


class BatchNorm(nn.Module):
    """Normalises each channel over the batch on all devices. Call it as `norm(x, train)`.

    It follows PyTorch. Flax's own keeps 0.99 of its running statistics each step, so they lag far
    behind in a short run, and it tracks the biased variance.

    Attributes:
        features: The number of channels.
        momentum: The share of the running statistics that each step keeps; 1 minus PyTorch's.
        epsilon: What is added to the variance before its root is taken.
        use_scale: Whether a learnt scale follows. A learnt bias always does.
        nonnegative: Whether training keeps that scale at 0 or above.
    """

    features: int
    momentum: float = 0.9
    epsilon: float = 1e-5
    use_scale: bool = True
    nonnegative: bool = False

    def setup(self) -> None:
        shape, name = (self.features,), _parameter_name("scale", self.nonnegative)
        self.scale = self.param(name, nn.initializers.ones, shape) if self.use_scale else None
        self.bias = self.param("bias", nn.initializers.zeros, shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        self.var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)

    def __call__(self, x: Float[Array, "*batch channels"], train: bool) -> Array:
        if not train:
            gain = self._scale() * lax.rsqrt(self.var.value + self.epsilon)
            offset = self.bias - self.mean.value * gain
            return (x * gain + offset).astype(x.dtype)
        y, mean, variance = ops.batch_norm(x, self._scale(), self.bias, self.epsilon)
        if not self.is_initializing():
            keep = 0.0 if ops.current().fresh_statistics else self.momentum
            self.mean.value = keep * self.mean.value + (1 - keep) * mean
            self.var.value = keep * self.var.value + (1 - keep) * variance
        return y

    @nn.nowrap
    def _scale(self) -> Array:
        return jnp.ones_like(self.bias) if self.scale is None else self.scale


def conv_norm(x: Maps, conv: Conv, norm: BatchNorm | None, train: bool) -> Maps:
    """Return `norm(conv(x), train)`, or just `conv(x)` if `norm` is None."""
    return conv(x) if norm is None else norm(conv(x), train)


class Dense(nn.Module):
    """A linear layer.

    Attributes:
        features: The number of outputs.
        use_bias: Whether a learnt bias is added.
        nonnegative: Whether training keeps the kernel at 0 or above.
        kernel_init: The kernel's initialiser, in place of PyTorch's default.
        bias_init: The same for the bias.
    """

    features: int
    use_bias: bool = True
    nonnegative: bool = False
    kernel_init: Initializer | None = None
    bias_init: Initializer | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch features"]:
        default, shape = uniform(x.shape[-1]), (x.shape[-1], self.features)
        name = _parameter_name("kernel", self.nonnegative)
        y = x @ self.param(name, self.kernel_init or default, shape)
        return y + self.param("bias", self.bias_init or default, shape[1:]) if self.use_bias else y


class Dropout(nn.Module):
    """In training, sets the share `rate` of the values to 0, and scales the others up.

    Call it as `dropout(x, train)`. An image's mask depends on its place in the whole batch, so the
    number of devices changes nothing.
    """

    rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "batch ..."], train: bool) -> Array:
        return drop(x, self.rate, dropout_key(self)) if train and self.rate else x


def dropout_key(layer: nn.Module, otherwise: str = "dropout") -> Array:
    """Return a key that is the same on all devices, or else one from the stream `otherwise`."""
    return layer.make_rng(SHARED_STREAM if layer.has_rng(SHARED_STREAM) else otherwise)


def drop(x: Array, rate: float, key: Array, shared_axes: tuple[int, ...] = ()) -> Array:
    """Apply dropout to `x`, with a mask for each image that is constant along `shared_axes`."""
    shape = tuple(1 if axis in shared_axes else side for axis, side in enumerate(x.shape))[1:]
    keep = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, shape))(
        ops.image_keys(key, len(x))
    )
    return jnp.where(keep, x / (1 - rate), 0)


class PatchWhitening(nn.Module):
    """An unpadded convolution that decorrelates the input's patches; only its bias learns.

    The kernel comes from the images that the network is initialised with, which `train` draws
    from the training split.
    """

    size: int = 2

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        kernel = self.variable("constants", "kernel", whitening_kernel, x, self.size).value
        bias = self.param("bias", nn.initializers.zeros, kernel.shape[-1:])
        y = ops.conv(x, kernel, padding=((0, 0), (0, 0)))
        return y + bias.astype(y.dtype)


def can_halve(x: Any) -> bool:
    """Return whether the feature maps are large enough for a 2 x 2 max-pool."""
    return min(x.shape[1:3]) >= 2


def halve(x: Maps) -> Maps:
    """Apply a 2 x 2 max-pool, unless a side is down to one pixel, so that tiny images work too."""
    return ops.max_pool(x) if can_halve(x) else x


def uniform(fan_in: int) -> Initializer:
    """Return PyTorch's default initialiser for kernels and biases: uniform within 1 / √fan_in."""
    bound = fan_in**-0.5
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def identity_first(others: Initializer) -> Initializer:
    """Return an initialiser whose first filters copy the input, and the rest are `others`'.

    A deep stack of such layers starts out as a shallow one, which trains faster.
    """

    def initialize(key: Array, shape: tuple[int, ...]) -> Array:
        height, width, inputs, outputs = shape
        copies = min(inputs, outputs)
        kernel = others(key, shape).at[..., :copies].set(0)
        return kernel.at[height // 2, width // 2, :, :copies].set(jnp.eye(inputs, copies))

    return initialize


def whitening_kernel(
    images: Float[Array, "batch height width channels"], size: int, epsilon: float = 5e-4
) -> Float[Array, "size size channels filters"]:
    """Return the patches' principal directions, scaled to unit variance, and their negatives.

    With both signs, the activation that follows loses nothing. Jordan, 2024, arXiv:2404.00498.
    """
    _, height, width, channels = images.shape
    taps = [
        images[:, row : height - size + 1 + row, column : width - size + 1 + column]
        for row in range(size)
        for column in range(size)
    ]
    patches = jnp.concatenate(taps, axis=-1).reshape(-1, size * size * channels)
    moments = jnp.matmul(patches.T, patches, precision=lax.Precision.HIGHEST) / len(patches)
    variances, directions = jnp.linalg.eigh(moments)
    filters = directions * lax.rsqrt(jnp.maximum(variances, 0) + epsilon)
    return jnp.concatenate([filters, -filters], axis=1).reshape(size, size, channels, -1)
