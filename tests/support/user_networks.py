"""Networks as users write them."""

import flax.linen as nn


class Plain(nn.Module):
    num_classes: int
    width: int = 16

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(nn.Conv(self.width, (3, 3))(x)))
        x = x + nn.Conv(self.width, (3, 3))(x)
        x = nn.Conv(self.width, (3, 3), strides=2)(x)
        x = nn.Dropout(0.2, deterministic=not train)(x.reshape(x.shape[0], -1))
        return nn.Dense(self.num_classes)(x)


class Branches(nn.Module):
    """Two parallel paths, of one and of two convolutions; one of them is depthwise."""

    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        short = nn.Conv(3, (3, 3), feature_group_count=3, use_bias=False)(x)
        long = nn.Conv(3, (1, 1), use_bias=False)(nn.Conv(4, (1, 1), use_bias=False)(x))
        return nn.Dense(self.num_classes, use_bias=False)((short * long).mean(axis=(1, 2)))
