"""The layers that the Vision Transformer and ConvNeXt share."""

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import Dense


def layer_norm(name: str) -> nn.LayerNorm:
    """Return a LayerNorm over the last axis, with the epsilon that timm's weights expect."""
    # Flax's one-pass variance loses digits where the mean is large, as it is in trained networks.
    return nn.LayerNorm(epsilon=1e-6, use_fast_variance=False, name=name)


class MLP(nn.Module):
    """Widens each position's vector four times, applies GELU, and narrows it again."""

    @nn.compact
    def __call__(self, x: Float[Array, "*positions width"]) -> Float[Array, "*positions width"]:
        width = x.shape[-1]
        hidden = nn.gelu(Dense(4 * width, name="expand")(x), approximate=False)
        return Dense(width, name="project")(hidden)


class LayerScale(nn.Module):
    """A learnt factor for each channel of a residual branch.

    It starts small, so that a fresh block is close to the identity. Touvron et al., 2021,
    arXiv:2103.17239.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "*positions width"]) -> Float[Array, "*positions width"]:
        return x * self.param("scale", nn.initializers.constant(0.1), x.shape[-1:])
