"""MobileNetV4's convolutional networks: Qin et al., 2024, arXiv:2404.10518."""

from typing import Literal, NamedTuple

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from cifar_jax.models.layers import BatchNorm, Dense, Dropout, Maps

LAST_WIDTH, FEATURES = 960, 1280  # before the global average, and before the head


class Fused(NamedTuple):
    """A 3 x 3 convolution to `hidden` channels, and then a 1 x 1 one to `width`."""

    hidden: int
    width: int
    last_relu: bool


class Inverted(NamedTuple):
    """The sides of a block's two depthwise kernels (0 for none), its expansion and its width."""

    first: int
    middle: int
    expansion: int
    width: int


def _stage(width: int, *blocks: tuple[int, int, int]) -> list[Fused | Inverted]:
    return [Inverted(*block, width) for block in blocks]


# For each size, the stem's width and the stages. The first block of a stage halves the map.
LAYOUTS: dict[str, tuple[int, list[list[Fused | Inverted]]]] = {
    "small": (32, [
        [Fused(32, 32, last_relu=True)],
        [Fused(96, 64, last_relu=True)],
        _stage(96, (5, 5, 3), *4 * [(0, 3, 2)], (3, 0, 4)),
        _stage(128, (3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), *2 * [(0, 3, 4)]),
    ]),
    "medium": (32, [
        [Fused(128, 48, last_relu=False)],
        _stage(80, (3, 5, 4), (3, 3, 2)),
        _stage(160, (3, 5, 6), *2 * [(3, 3, 4)], (3, 5, 4), (3, 3, 4), (3, 0, 4), (0, 0, 2),
               (3, 0, 4)),
        _stage(256, (5, 5, 6), (5, 5, 4), *2 * [(3, 5, 4)], (0, 0, 4), (3, 0, 4), (3, 5, 2),
               (5, 5, 4), *2 * [(0, 0, 4)], (5, 0, 2)),
    ]),
    "large": (24, [
        [Fused(96, 48, last_relu=False)],
        _stage(96, (3, 5, 4), (3, 3, 4)),
        _stage(192, (3, 5, 4), *3 * [(3, 3, 4)], (3, 5, 4), *5 * [(5, 3, 4)], (3, 0, 4)),
        _stage(512, *4 * [(5, 5, 4)], (5, 0, 4), (5, 3, 4), *2 * [(5, 0, 4)], (5, 3, 4), (5, 5, 4),
               *3 * [(5, 0, 4)]),
    ]),
}  # fmt: skip


class Unit(nn.Module):
    """A convolution and its BatchNorm. Without a `width` it is depthwise: one filter a channel."""

    width: int | None
    size: int = 1
    stride: int = 1

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        width = self.width or x.shape[-1]
        conv = nn.Conv(
            width,
            (self.size, self.size),
            self.stride,
            padding=self.size // 2,
            feature_group_count=1 if self.width else width,
            use_bias=False,
            name="conv",
        )
        return BatchNorm(width, name="norm")(conv(x), train)


class FusedBlock(nn.Module):
    """An early block. While the channels are few, a full convolution is cheap enough."""

    layout: Fused
    stride: int

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        x = nn.relu(Unit(self.layout.hidden, 3, self.stride, name="expand")(x, train))
        x = Unit(self.layout.width, name="project")(x, train)
        return nn.relu(x) if self.layout.last_relu else x


class InvertedBlock(nn.Module):
    """The universal inverted bottleneck: widen and narrow, with up to two depthwise filters."""

    layout: Inverted
    stride: int

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        first, middle, expansion, width = self.layout
        y = Unit(None, first, name="first")(x, train) if first else x
        y = nn.relu(Unit(expansion * x.shape[-1], name="expand")(y, train))
        if middle:
            y = nn.relu(Unit(None, middle, self.stride, name="middle")(y, train))
        y = Unit(width, name="project")(y, train)
        return x + y if self.stride == 1 else y


class MobileNetV4(nn.Module):
    """A stem, four stages, a global average, a hidden layer and a linear head.

    It shrinks its input 32 times, so it is meant for images of 96 x 96 and more.
    """

    num_classes: int
    size: Literal["small", "medium", "large"] = "small"
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch classes"]:
        stem_width, stages = LAYOUTS[self.size]
        x = nn.relu(Unit(stem_width, 3, 2, name="stem")(x, train))
        for stage, layouts in enumerate(stages, 1):
            for number, layout in enumerate(layouts, 1):
                stride, name = 2 if number == 1 else 1, f"stage{stage}_block{number}"
                if isinstance(layout, Fused):
                    x = FusedBlock(layout, stride, name=name)(x, train)
                else:
                    x = InvertedBlock(layout, stride, name=name)(x, train)
        x = nn.relu(Unit(LAST_WIDTH, name="widen")(x, train)).mean(axis=(1, 2))
        x = Dense(FEATURES, use_bias=False, name="hidden")(x)
        x = nn.relu(BatchNorm(FEATURES, name="norm")(x, train))
        return Dense(self.num_classes, name="head")(Dropout(self.dropout)(x, train))
