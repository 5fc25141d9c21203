"""Accuracies with their error bars, one on each line."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cifar_jax.reports.figures.canvas import BLUE, LETTER, MUTED, RULE, Canvas
from cifar_jax.reports.figures.chart import Axis, tick_label, ticks
from cifar_jax.reports.wording import shortened

PLOT_WIDTH, TOP, LINE, LONGEST_LABEL = 310, 30, 24, 40


class Estimate(NamedTuple):
    """One line of the chart: a mean, its interval, and the scores that it is the mean of."""

    label: str
    mean: float
    interval: Sequence[float] | None
    scores: Sequence[float]


def interval_chart(estimates: Sequence[Estimate], title: str) -> str:
    """The estimates as SVG, on one shared axis."""
    labels = [shortened(estimate.label, LONGEST_LABEL) for estimate in estimates]
    left, bottom = 24 + LETTER * max(map(len, labels)), TOP + LINE * len(estimates)
    canvas = Canvas(left + PLOT_WIDTH + 24, bottom + 26, title)
    canvas.text(0, 12, title, font_weight=600, font_size=14)
    marks = ticks(np.concatenate([[*e.scores, *(e.interval or ())] for e in estimates]), "share")

    def across(share: float) -> float:
        return float(np.interp(share, marks[[0, -1]], (left, left + PLOT_WIDTH)))

    for mark in marks:
        x, text = across(mark), tick_label(mark, Axis(title, "share"))
        canvas.line([(x, TOP), (x, bottom)], RULE)
        canvas.text(x, bottom + 13, text, "middle", fill=MUTED, font_size=12)
    for line, (label, estimate) in enumerate(zip(labels, estimates, strict=True)):
        y = TOP + LINE * (line + 0.5)
        canvas.text(left - 12, y, label, "end", font_size=12)
        if estimate.interval:
            canvas.line([(across(end), y) for end in estimate.interval], BLUE, stroke_width=2)
        for score in estimate.scores:
            canvas.add("circle", cx=across(score), cy=y, r=3, fill="white", stroke=MUTED)
        canvas.box(across(estimate.mean) - 1.5, y - 7, 3, 14, BLUE)
    return canvas.markup()
