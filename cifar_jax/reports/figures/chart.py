"""Line charts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cifar_jax.reports.figures.canvas import GREY, LETTER, MUTED, RULE, Canvas

WIDTH, HEIGHT = 420, 300
LEFT, RIGHT, TOP, BOTTOM = 50, 402, 66, 256
LEGEND_TOP, LEGEND_LINE = 33, 17
MOST_DOTS = 20
LARGEST = 1e300  # a larger value is drawn at the edge, since the ticks past it would overflow


class Series(NamedTuple):
    """One line of a chart."""

    name: str  # empty for a guide line, which is dashed and stays out of the legend
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    colour: str
    sizes: np.ndarray | None = None  # of the dots, from 0 to 1


class Axis(NamedTuple):
    """An axis's title, and how its ticks are chosen and written."""

    title: str
    unit: str = "number"  # or `share`, shown as a percentage, or `whole`
    reach: tuple[float, ...] = ()  # values to span, besides the data's


def line_chart(
    series: Sequence[Series], x_axis: Axis, y_axis: Axis, mark: tuple[float, str] | None = None
) -> str:
    """The lines as SVG, under the y axis's title. `mark` is a place on the x axis and its label."""
    legend = _legend([line for line in series if line.name])
    drop = legend[-1][1] - LEGEND_TOP if legend else 0  # a long legend pushes the plot down
    top, bottom = TOP + drop, BOTTOM + drop
    canvas = Canvas(WIDTH, HEIGHT + drop, y_axis.title)
    canvas.text(0, 12, y_axis.title, font_weight=600, font_size=14)
    x_ticks = ticks(np.concatenate([x_axis.reach, *(line.x for line in series)]), x_axis.unit)
    y_ticks = ticks(np.concatenate([y_axis.reach, *(line.y for line in series)]), y_axis.unit)

    def across(x: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.interp(np.asarray(x), x_ticks[[0, -1]], (LEFT, RIGHT))

    def up(y: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.interp(np.asarray(y), y_ticks[[0, -1]], (bottom, top))

    for tick, y in zip(y_ticks, up(y_ticks), strict=True):
        canvas.line([(LEFT, y), (RIGHT, y)], RULE)
        canvas.text(LEFT - 7, y, tick_label(tick, y_axis), "end", fill=MUTED, font_size=12)
    for tick, x in zip(x_ticks, across(x_ticks), strict=True):
        canvas.text(x, bottom + 14, tick_label(tick, x_axis), "middle", fill=MUTED, font_size=12)
    canvas.text((LEFT + RIGHT) / 2, HEIGHT + drop - 11, x_axis.title, "middle", fill=MUTED)

    if mark:
        x = across([mark[0]])[0]
        canvas.line([(x, top - 18), (x, bottom)], GREY, stroke_dasharray="4 3")
        side, anchor = (-5, "end") if x > WIDTH / 2 else (5, "start")
        canvas.text(x + side, top - 11, mark[1], anchor, fill=MUTED, font_size=12)
    for line in series:
        _draw(canvas, line, np.column_stack([across(line.x), up(line.y)]))
    for x, y, line in legend:
        canvas.box(x, y - 2, 12, 4, line.colour, rx=2)
        canvas.text(x + 16, y, line.name, fill=MUTED, font_size=12)
    return canvas.markup()


def ticks(values: np.ndarray, unit: str) -> np.ndarray:
    """At most seven round numbers that span the values."""
    values = values[np.isfinite(values)].astype(float).clip(-LARGEST, LARGEST)
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    size = max(abs(low), abs(high), 1)
    if high - low < 1e-3 * size:  # too flat for the ticks' labels to differ
        reach = max(1 if unit == "whole" else 0, 0.01 * size)
        low, high = (low - reach, high) if low >= reach else (low, low + reach)
    rough = max((high - low) / 5, 1 if unit == "whole" else 0)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    return step * np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)


def tick_label(tick: float, axis: Axis) -> str:
    """The text beside a tick."""
    return f"{100 * tick:.4g}%" if axis.unit == "share" else f"{tick:.5g}".replace("e+", "e")


def _draw(canvas: Canvas, line: Series, points: np.ndarray) -> None:
    points = points[np.isfinite(points).all(axis=1)]
    if not line.name:
        canvas.line(points, line.colour, stroke_dasharray="4 3")
        return
    canvas.line(points, line.colour, stroke_width=2, stroke_linejoin="round")
    if len(points) <= MOST_DOTS:
        radii = np.full(len(points), 2.5) if line.sizes is None else 2 + 6 * np.sqrt(line.sizes)
        for (x, y), radius in zip(points, radii, strict=True):
            canvas.add("circle", cx=x, cy=y, r=radius, fill=line.colour)


def _legend(series: Sequence[Series]) -> list[tuple[float, float, Series]]:
    """Where each name goes. A lone line needs none."""
    x, y, places = 0.0, float(LEGEND_TOP), []
    for line in series if len(series) > 1 else ():
        width = 16 + LETTER * len(line.name)
        if x + width > WIDTH:
            x, y = 0.0, y + LEGEND_LINE
        places.append((x, y, line))
        x += width + 14
    return places
