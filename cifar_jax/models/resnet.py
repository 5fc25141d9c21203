"""Residual networks: He et al., 2016, arXiv:1512.03385."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax import ops
from cifar_jax.models.layers import BatchNorm, Conv, Dense, Dropout, Maps, conv_norm, halve


class Unit(nn.Module):
    """A convolution and its BatchNorm."""

    width: int
    size: int = 3
    stride: int = 1
    batch_norm: bool = True

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        conv = Conv(self.width, self.size, self.stride, use_bias=not self.batch_norm, name="conv")
        norm = BatchNorm(self.width, name="norm") if self.batch_norm else None
        return conv_norm(x, conv, norm, train)


class Block(nn.Module):
    """relu(body(x) + x), with x projected where the body changes its shape."""

    width: int
    stride: int
    bottleneck: bool
    shortcut: bool
    batch_norm: bool

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        body = [(self.width, 3, self.stride), (self.width, 3, 1)]  # width, size, stride
        if self.bottleneck:
            body = [(self.width, 1, 1), body[0], (4 * self.width, 1, 1)]
        y = x
        for number, layer in enumerate(body, 1):
            y = Unit(*layer, self.batch_norm, name=f"unit{number}")(y, train)
            y = y if number == len(body) else nn.relu(y)
        if not self.shortcut:
            return nn.relu(y)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Unit(y.shape[-1], 1, self.stride, self.batch_norm, name="projection")(x, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """A stem, a stage of `blocks[i]` blocks for each width, a global average and a linear head.

    Between stages the map is halved by the first block's `stride`, or by a max-`pool` and a
    convolution to the new width. The `imagenet` stem quarters the image first.
    """

    num_classes: int
    widths: Sequence[int] = (64, 128, 256)
    blocks: Sequence[int] = (2, 2, 2)
    downsample: Literal["stride", "pool"] = "stride"
    stem: Literal["cifar", "imagenet"] = "cifar"
    bottleneck: bool = False
    shortcuts: bool = True
    batch_norm: bool = True
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        if len(self.widths) != len(self.blocks):
            raise ValueError("`widths` and `blocks` must each have one entry for every stage")
        size, stride = (7, 2) if self.stem == "imagenet" else (3, 1)
        x = Unit(self.widths[0], size, stride, self.batch_norm, name="stem")(x, train)
        x = nn.relu(ops.max_pool(x, 3, 2, 1) if self.stem == "imagenet" else x)
        options = (self.bottleneck, self.shortcuts, self.batch_norm)
        for stage, (width, count) in enumerate(zip(self.widths, self.blocks, strict=True), 1):
            if stage > 1 and self.downsample == "pool":
                entry = Unit(width, batch_norm=self.batch_norm, name=f"stage{stage}_entry")
                x = nn.relu(entry(halve(x), train))
            for block in range(1, count + 1):
                stride = 2 if stage > 1 and block == 1 and self.downsample == "stride" else 1
                x = Block(width, stride, *options, name=f"stage{stage}_block{block}")(x, train)
        x = Dropout(self.dropout)(x.mean(axis=(1, 2)), train)
        return Dense(self.num_classes, name="head")(x)
