"""The Vision Transformer: Dosovitskiy et al., 2020, arXiv:2010.11929.

DINOv2 (Oquab et al., 2023, arXiv:2304.07193) is the same network with LayerScale.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import Dense, Dropout, Maps
from cifar_jax.models.residual_layers import MLP, LayerScale, layer_norm

Tokens = Float[Array, "batch tokens width"]


class Embedding(nn.Module):
    """Turns an image into tokens: first the learnt ones, and then one for each patch."""

    width: int
    patch: int
    grid: int
    learnt_tokens: int

    @nn.compact
    def __call__(self, x: Maps, rows: int, columns: int) -> Tokens:
        batch, _, _, channels = x.shape
        # Stretch the image to a whole number of patches, so that its edge is not cut off.
        fitted = (batch, rows * self.patch, columns * self.patch, channels)
        x = x if x.shape == fitted else jax.image.resize(x, fitted, "bilinear")
        window = (self.patch, self.patch)
        x = nn.Conv(self.width, window, strides=window, padding="VALID", name="patches")(x)

        # Positions are learnt on one grid, and are resampled like a picture for any other.
        small = nn.initializers.normal(0.02)
        positions = self.param("position_embedding", small, (self.grid, self.grid, self.width))
        x = x + jax.image.resize(positions, (rows, columns, self.width), "bicubic")

        learnt = self.param("token_embedding", small, (self.learnt_tokens, self.width))
        learnt = jnp.broadcast_to(learnt, (batch, *learnt.shape))
        return jnp.concatenate([learnt, x.reshape(batch, rows * columns, self.width)], axis=1)


class Attention(nn.Module):
    """softmax(Q Kᵀ / √depth) V in each of several heads, for the first `outputs` tokens."""

    heads: int

    @nn.compact
    def __call__(self, x: Tokens, outputs: int) -> Tokens:
        batch, tokens, width = x.shape
        depth = width // self.heads
        qkv = Dense(3 * width, name="qkv")(x).reshape(batch, tokens, 3, self.heads, depth)
        queries, keys, values = qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]
        scores = jnp.einsum("bqhd,bkhd->bhqk", queries[:, :outputs] * depth**-0.5, keys)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), values)
        return Dense(width, name="project")(mixed.reshape(batch, outputs, width))


class PatchMap(nn.Module):
    """Changes nothing. Grad-CAM reads the last layer that gives a feature map, and that is this."""

    def __call__(self, x: Maps) -> Maps:
        return x


class Block(nn.Module):
    """Attention mixes the tokens, and then an MLP works on each. Both are residual."""

    heads: int
    layer_scale: bool
    last_grid: tuple[int, int] | None  # for the last block alone: the rows and columns of patches

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        batch, outputs, width = x.shape
        y = layer_norm("norm1")(x)
        if self.last_grid:
            outputs = 1  # Only the class token is read from here on, so no other is computed.
            patches = math.prod(self.last_grid)
            maps = PatchMap(name="map")(y[:, -patches:].reshape(batch, *self.last_grid, width))
            y = jnp.concatenate([y[:, :-patches], maps.reshape(batch, patches, width)], axis=1)
        y = Attention(self.heads, name="attention")(y, outputs)
        x = x[:, :outputs] + (LayerScale(name="scale1")(y) if self.layer_scale else y)
        y = MLP(name="mlp")(layer_norm("norm2")(x))
        return x + (LayerScale(name="scale2")(y) if self.layer_scale else y)


class VisionTransformer(nn.Module):
    """Patches as tokens, a stack of attention blocks, and a linear head on the class token.

    One set of weights takes images of any size. The defaults suit images of 32 x 32.

    Attributes:
        num_classes: The number of logits.
        width: The length of each token's vector.
        depth: The number of blocks.
        heads: The number of attention heads, which must divide `width`.
        patch: The side of a patch, in pixels.
        grid: The side of the square of learnt positions, in patches.
        learnt_tokens: The class token, plus any registers (Darcet et al., 2023, arXiv:2309.16588).
        layer_scale: Whether each residual branch ends in a LayerScale.
        dropout: The dropout rate before the head.
    """

    num_classes: int
    width: int = 192
    depth: int = 6
    heads: int = 3
    patch: int = 4
    grid: int = 8
    learnt_tokens: int = 1
    layer_scale: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        if self.width % self.heads:
            raise ValueError("`width` must be a multiple of `heads`")
        rows, columns = (max(1, round(side / self.patch)) for side in x.shape[1:3])
        embed = Embedding(self.width, self.patch, self.grid, self.learnt_tokens, name="embedding")
        x = embed(x, rows, columns)
        for number in range(1, self.depth + 1):
            last_grid = (rows, columns) if number == self.depth else None
            x = Block(self.heads, self.layer_scale, last_grid, name=f"block{number}")(x)
        x = Dropout(self.dropout)(layer_norm("norm")(x[:, 0]), train)
        return Dense(self.num_classes, name="head")(x)
