"""Input-output convex networks: Sivaprasad et al., 2021, arXiv:2006.05103."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import Dense, Dropout, Maps


class IOC(nn.Module):
    """A dense network whose every logit is convex in the pixels.

    ELU is convex and never falls, so it keeps a convex function convex, and so does a sum with
    non-negative weights. Only the first layer, which is linear in the pixels, may have any sign.
    `convex=False` is the unconstrained twin, with the same first layer.
    """

    num_classes: int
    widths: Sequence[int] = (64,)
    convex: bool = True
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        x = x.reshape(x.shape[0], -1)
        for number, width in enumerate(self.widths, 1):
            layer = Dense(width, nonnegative=self.convex and number > 1, name=f"dense{number}")
            x = nn.elu(layer(x))
        head = Dense(self.num_classes, nonnegative=self.convex and bool(self.widths), name="head")
        return head(Dropout(self.dropout)(x, train))
