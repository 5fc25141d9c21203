"""The network of the CIFAR-10 speed records: Jordan, 2024, arXiv:2404.00498."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import BatchNorm, Conv, Dropout, Maps, PatchWhitening, conv_norm

ACTIVATIONS = {"silu": nn.silu, "gelu": nn.gelu, "relu": nn.relu}


class Block(nn.Module):
    """Convolutions, the first one pooled. A shortcut goes round the others if there are several."""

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
    """Patch whitening, a block for each width, a global maximum and a linear head."""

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
            block = Block(
                width, self.depth, self.activation, self.norm_momentum, name=f"block{number}"
            )
            x = block(x, train)
        x = Dropout(self.dropout)(x.max(axis=(1, 2)), train)
        head = nn.Dense(self.num_classes, False, kernel_init=nn.initializers.normal(1), name="head")
        return head(x) / x.shape[-1]
