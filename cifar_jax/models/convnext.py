"""ConvNeXt: Liu et al., 2022, arXiv:2201.03545."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import Dense, Dropout, Maps
from cifar_jax.models.residual_layers import MLP, LayerScale, layer_norm


class Shrink(nn.Module):
    """A convolution whose windows do not overlap, with a LayerNorm before it or after it."""

    width: int
    factor: int
    norm_first: bool

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        window = (self.factor, self.factor)
        # Only a map that is smaller than one window is padded, so that tiny images work too.
        padding = [(0, max(0, self.factor - side)) for side in x.shape[1:3]]
        conv = nn.Conv(self.width, window, strides=window, padding=padding, name="conv")
        norm = layer_norm("norm")
        return conv(norm(x)) if self.norm_first else norm(conv(x))


class Block(nn.Module):
    """A depthwise convolution mixes each channel's pixels, and an MLP each pixel's channels."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        width = x.shape[-1]
        y = nn.Conv(width, (7, 7), padding=3, feature_group_count=width, name="depthwise")(x)
        y = MLP(name="mlp")(layer_norm("norm")(y))
        return x + LayerScale(name="scale")(y)


class ConvNeXt(nn.Module):
    """A stage of `blocks[i]` blocks for each width, a global average, LayerNorm and a linear head.

    The first stage shrinks the image `patch` times, and each later one halves it. The defaults are
    those of timm's smallest, `convnext_atto`; for images of 32 x 32, a `patch` of 1 or 2 is better.
    """

    num_classes: int
    widths: Sequence[int] = (40, 80, 160, 320)
    blocks: Sequence[int] = (2, 2, 6, 2)
    patch: int = 4
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        if len(self.widths) != len(self.blocks):
            raise ValueError("`widths` and `blocks` must each have one entry for every stage")
        x = Shrink(self.widths[0], self.patch, norm_first=False, name="stem")(x)
        for stage, (width, count) in enumerate(zip(self.widths, self.blocks, strict=True), 1):
            if stage > 1:
                x = Shrink(width, 2, norm_first=True, name=f"stage{stage}_entry")(x)
            for block in range(1, count + 1):
                x = Block(name=f"stage{stage}_block{block}")(x)
        x = Dropout(self.dropout)(layer_norm("norm")(x.mean(axis=(1, 2))), train)
        return Dense(self.num_classes, name="head")(x)
