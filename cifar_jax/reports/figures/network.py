"""A diagram of the network: a row for each run of layers that share an output shape."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from cifar_jax.reports.figures.canvas import BLUE, GREEN, GREY, MUTED, PURPLE, RULE, Canvas
from cifar_jax.reports.wording import compact, shape, shortened

WIDTH, ROW, TOP = 720, 46, 30
SPINE, WORDS, BARS, BAR = 60, 130, {"parameters": 430, "flops": 580}, 90


class Stage(NamedTuple):
    """Neighbouring layers with the same output shape, taken together."""

    shape: tuple[int, ...]
    contents: str
    parameters: int
    flops: int


def stages(layers: Sequence[dict[str, Any]]) -> list[Stage]:
    """The layers, gathered into stages."""
    found = []
    for sides, run in itertools.groupby(layers, key=lambda layer: tuple(layer["shape"])):
        members = list(run)
        kinds = Counter(layer["kind"] for layer in members)
        contents = ", ".join(kind if n == 1 else f"{n} {kind}" for kind, n in kinds.items())
        found.append(Stage(sides, contents, *(sum(m[name] for m in members) for name in BARS)))
    return found


def network_figure(image_shape: Sequence[int], layers: Sequence[dict[str, Any]]) -> str:
    """The diagram as SVG, with bars for each stage's parameters and FLOPs."""
    rows = [Stage(tuple(image_shape), "the image", 0, 0), *stages(layers)]
    canvas = Canvas(WIDTH, TOP + ROW * len(rows), "The network")
    for x, title in zip((WORDS, *BARS.values()), ("Output", "Parameters", "FLOPs"), strict=True):
        canvas.text(x, 12, title, fill=MUTED)
    canvas.line([(SPINE, TOP + ROW / 2), (SPINE, TOP + ROW * (len(rows) - 0.5))], GREY)
    for place, stage in enumerate(rows):
        y = TOP + ROW * (place + 0.5)
        canvas.line([(WORDS, y - ROW / 2), (WIDTH, y - ROW / 2)], RULE)
        # A slab is as wide as its feature map, and thicker for more channels.
        side = stage.shape[1] if len(stage.shape) == 3 else 0
        width = 10 + 100 * min(1, side / image_shape[1])
        height = min(ROW - 10, 3 + 3 * math.log2(max(stage.shape[-1:], default=1)))
        canvas.box(SPINE - width / 2, y - height / 2, width, height, BLUE if place else GREY, rx=3)
        canvas.text(WORDS, y - 8, shape(stage.shape), font_weight=600)
        canvas.text(WORDS, y + 9, shortened(stage.contents, 44), fill=MUTED, font_size=12)
        for (name, x), colour in zip(BARS.items(), (PURPLE, GREEN), strict=True):
            if amount := getattr(stage, name):
                length = max(1.0, BAR * amount / max(getattr(row, name) for row in rows))
                canvas.box(x, y - 6, length, 12, colour, rx=2)
                canvas.text(x + length + 5, y, compact(amount), font_size=12)
    return canvas.markup()
