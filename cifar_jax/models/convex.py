"""Input-output convex networks: Sivaprasad et al., 2021, arXiv:2006.05103.

The first layer is linear in the pixels, so its weights may have any sign. After it, three things
keep a convex function convex: a sum with non-negative weights, a maximum, and an activation that is
convex and never falls. With `convex=False` a network is its unconstrained twin, which starts from
the same first layer.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from cifar_jax import ops
from cifar_jax.errors import InputError
from cifar_jax.models.layers import (
    READOUT,
    Activation,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Initializer,
    Maps,
    conv_norm,
    halve,
    uniform,
    whitening_kernel,
)

ActivationName = Literal["elu", "relu", "leaky_relu", "softplus", "gelu", "tanh"]
CONVEX_AND_RISING = ("elu", "relu", "leaky_relu", "softplus")

# These are for the convolutional network.
PATCH, WHITENING_IMAGES, WHITENING_EPSILON = 4, 1000, 1e-3
SMALL_SIDE = 8  # Feature maps are halved until their shorter side is at most this.
GRID = 4  # The head sees each feature map averaged down to this side.
MOMENTUM = 0.6  # of BatchNorm's running statistics
DAMPING = 0.01  # is added to the covariance's diagonal, which is about 1, before it is inverted


class ConvexOrTwin(nn.Module):
    """The arguments that both convex networks take. After training, a subclass is checked.

    Raises InputError if `convex` is set and the activation would break convexity.
    """

    num_classes: int
    widths: Sequence[int] = (64,)
    convex: bool = True
    dropout: float = 0.0
    activation: ActivationName = "elu"

    def __post_init__(self) -> None:
        if self.convex and self.activation not in CONVEX_AND_RISING:
            raise InputError(
                f"model.args.activation={self.activation} would break convexity; use one of "
                f"{', '.join(CONVEX_AND_RISING)}, or set model.args.convex=false"
            )
        super().__post_init__()

    @property
    def activate(self) -> Activation:
        return getattr(nn, self.activation)


def nonnegative_initializers(
    inputs: Array, fan_in: int, activation: Activation, correlation: float = 0.5
) -> tuple[Initializer, Initializer]:
    """Return initialisers for a non-negative kernel and for its bias.

    Such weights cannot have mean 0, so the usual rules make signals grow with every layer. These
    keep the outputs at mean 0, variance 1 and the given correlation, if the layer before had those
    (Hoedt and Klambauer, 2023, arXiv:2312.12474). The paper solves this for ReLU; here the
    activation's moments are summed on a grid.

    The bias cancels the mean that the `inputs` really have. With the assumed mean, an error would
    grow from layer to layer until every ReLU is off.
    """
    z = jnp.linspace(-6, 6, 241)
    density = jax.nn.softmax(-(z**2) / 2)
    mean, mean_square = density @ activation(z), density @ activation(z) ** 2
    partner = activation(correlation * z[:, None] + (1 - correlation**2) ** 0.5 * z) @ density
    covariance = density @ (activation(z) * partner) - mean**2
    variance_of_sum = fan_in * (mean_square - mean**2 + (fan_in - 1) * covariance)
    weight_mean = jnp.sqrt(correlation / variance_of_sum)
    weight_variance = (1 - correlation) / (fan_in * mean_square)
    log_variance = jnp.log1p(weight_variance / weight_mean**2)

    def log_normal(key: Array, shape: tuple[int, ...]) -> Array:
        noise = jax.random.normal(key, shape, jnp.float32)
        return weight_mean * jnp.exp(jnp.sqrt(log_variance) * noise - log_variance / 2)

    def cancelling(_: Array, shape: tuple[int, ...]) -> Array:
        return jnp.full(shape, -fan_in * weight_mean * inputs.mean(), jnp.float32)

    return log_normal, cancelling


class IOC(ConvexOrTwin):
    """The dense convex network: a hidden layer for each width, and a linear head.

    Every logit is a convex function of the pixels, unless `convex` is False.
    """

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        x = x.reshape(x.shape[0], -1)
        for number, width in enumerate(self.widths, 1):
            constrained = self.convex and number > 1
            kernel_init = bias_init = None
            if constrained:
                kernel_init, bias_init = nonnegative_initializers(x, x.shape[1], self.activate)
            layer = Dense(width, True, constrained, kernel_init, bias_init, name=f"dense{number}")
            x = self.activate(layer(x))
        head = Dense(self.num_classes, nonnegative=self.convex and bool(self.widths), name="head")
        return head(Dropout(self.dropout)(x, train))


class WhitenedConv(nn.Module):
    """One convolution and a max-pool. Its filters are learnt as sums of whitened patches."""

    features: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        size = min(PATCH, *x.shape[1:3])
        count = size * size * x.shape[-1]

        def directions() -> Array:
            return whitening_kernel(x[:WHITENING_IMAGES], size, WHITENING_EPSILON)[..., :count]

        basis = self.variable("constants", "basis", directions).value
        kernel = basis @ self.param("kernel", uniform(count), (count, self.features))
        padding = ((size - 1) // 2, size // 2)
        return halve(ops.conv(x, kernel, padding=(padding, padding)))


class IOCConv(ConvexOrTwin):
    """The convolutional convex network.

    Its first convolution is unconstrained, and each further width adds a non-negative one. The head
    reads the feature maps of all the layers.

    The later layers end in maxout, the larger of two channels. A ReLU would gain next to nothing
    there, since a non-negative sum cannot compare two features. But max(a, b) = b + relu(a - b) is
    convex and does compare them, and the head can subtract the b again.
    """

    widths: Sequence[int] = (128, 160, 160)
    activation: ActivationName = "relu"

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        def norm(width: int, number: int) -> BatchNorm:
            return BatchNorm(width, MOMENTUM, nonnegative=self.convex, name=f"norm{number}")

        x = WhitenedConv(self.widths[0], name="conv1")(x)
        maps = [self.activate(norm(self.widths[0], 1)(x, train))]
        for number, width in enumerate(self.widths[1:], 2):
            x = maps[-1]
            log_normal, _ = nonnegative_initializers(x, 9 * x.shape[-1], self.activate)
            conv = Conv(
                2 * width,
                use_bias=False,
                identity=True,
                pool=min(x.shape[1:3]) > SMALL_SIDE,
                nonnegative=self.convex,
                kernel_init=log_normal if self.convex else None,
                name=f"conv{number}",
            )
            x = conv_norm(x, conv, norm(2 * width, number), train)
            maps.append(jnp.maximum(x[..., :width], x[..., width:]))
        x = jnp.concatenate([_averaged(_averaged(each, 1), 2) for each in maps], axis=-1)
        x = BatchNorm(x.shape[-1], MOMENTUM, use_scale=False, name="norm")(x, train)
        x = Dropout(self.dropout)(x, train)
        return Readout(self.num_classes, self.convex, name="head")(x, train)


def _averaged(x: Maps, axis: int) -> Maps:
    """Average neighbouring positions, until at most GRID are left along the axis."""
    side = x.shape[axis]
    if side % GRID == 0:
        return x.reshape(*x.shape[:axis], GRID, -1, *x.shape[axis + 1 :]).mean(axis + 1)
    count, before = min(side, GRID), (slice(None),) * axis
    bounds = itertools.pairwise(side * place // count for place in range(count + 1))
    return jnp.stack([x[*before, start:stop].mean(axis) for start, stop in bounds], axis)


class Readout(nn.Module):
    """A linear head for standardised channels that mostly rise and fall together.

    A convex network's channels do. What tells the classes apart lies in small differences between
    them, which plain gradients hardly touch. So the kernel's gradient is multiplied by the inverse
    of the channels' covariance, as in K-FAC (Martens and Grosse, 2015, arXiv:1503.05671). The
    forward pass is a dense layer's.
    """

    classes: int
    nonnegative: bool

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        x, count = x.astype(jnp.promote_types(x.dtype, jnp.float32)), math.prod(x.shape[1:])
        name, shape = READOUT if self.nonnegative else "kernel", (count, self.classes)
        kernel = self.param(name, nn.initializers.zeros, shape)
        if train:
            rows = lax.stop_gradient(x).reshape(-1, x.shape[-1])
            covariance = lax.pmean(rows.T @ rows / len(rows), ops.current().axis_name or ())
            kernel = _preconditioned(kernel, covariance + DAMPING * jnp.eye(len(covariance)))
        return x.reshape(x.shape[0], count) @ kernel / count**0.5


@jax.custom_vjp
def _preconditioned(kernel: Array, covariance: Array) -> Array:
    """Return the kernel unchanged. `_solved` takes the place of this function's gradient."""
    return kernel


def _solved(covariance: Array, gradient: Array) -> tuple[Array, None]:
    by_channel = gradient.reshape(-1, len(covariance), gradient.shape[-1]).swapaxes(0, 1)
    solved = jnp.linalg.solve(covariance, by_channel.reshape(len(covariance), -1))
    return solved.reshape(by_channel.shape).swapaxes(0, 1).reshape(gradient.shape), None


_preconditioned.defvjp(lambda kernel, covariance: (kernel, covariance), _solved)
