"""The plain convolutional network."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import BatchNorm, Conv, Dense, Dropout, Maps, conv_norm, halve


class CNN(nn.Module):
    """For each width: convolution, BatchNorm if asked, ReLU, 2 x 2 max-pool. Then a linear head."""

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
            x = nn.relu(x)  # the same as before the pool, on a quarter of the values
        x = Dropout(self.dropout)(x.reshape(x.shape[0], -1), train)
        return Dense(self.num_classes, name="head")(x)
