"""Stacks of convolutions: the plain CNN, and the network of the CIFAR-10 speed records."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import (
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Maps,
    PatchWhitening,
    conv_norm,
    halve,
)

ACTIVATIONS = {"silu": nn.silu, "gelu": nn.gelu, "relu": nn.relu}


class CNN(nn.Module):
    """A plain convolutional network with a linear head.

    For each width it has a convolution, BatchNorm if `batch_norm` is set, a ReLU and a 2 x 2
    max-pool.
    """

    num_classes: int
    widths: Sequence[int] = (32, 64, 128)
    batch_norm: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        for number, width in enumerate(self.widths, 1):
            conv = Conv(width, pool=not self.batch_norm, name=f"conv{number}")
            if self.batch_norm:
                x = halve(conv_norm(x, conv, BatchNorm(width, name=f"norm{number}"), train))
            else:
                x = conv(x)
            x = nn.relu(x)  # After the pool it gives the same result, with a quarter of the work.
        x = Dropout(self.dropout)(x.reshape(x.shape[0], -1), train)
        return Dense(self.num_classes, name="head")(x)


class SpeedBlock(nn.Module):
    """`depth` convolutions, the first one pooled. From three on, a shortcut skips the others."""

    width: int
    depth: int
    activation: str
    momentum: float

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        outputs = []
        for number in range(1, self.depth + 1):
            conv = Conv(
                self.width, use_bias=False, identity=True, pool=number == 1, name=f"conv{number}"
            )
            norm = BatchNorm(self.width, self.momentum, use_scale=False, name=f"norm{number}")
            x = ACTIVATIONS[self.activation](conv_norm(x, conv, norm, train))
            outputs.append(x)
        return x + outputs[0] if self.depth > 2 else x


class SpeedNet(nn.Module):
    """The network of the CIFAR-10 speed records: Jordan, 2024, arXiv:2404.00498.

    It has patch whitening, a block of `depth` convolutions for each width, a maximum over all
    positions and a linear head.
    """

    num_classes: int
    widths: Sequence[int] = (64, 256, 256)
    depth: int = 2
    activation: Literal["silu", "gelu", "relu"] = "silu"
    norm_momentum: float = 0.5566
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        x = nn.gelu(PatchWhitening(name="whitening")(x))
        for number, width in enumerate(self.widths, 1):
            block = SpeedBlock(
                width, self.depth, self.activation, self.norm_momentum, name=f"block{number}"
            )
            x = block(x, train)
        x = Dropout(self.dropout)(x.max(axis=(1, 2)), train)
        head = nn.Dense(self.num_classes, False, kernel_init=nn.initializers.normal(1), name="head")
        return head(x) / x.shape[-1]
