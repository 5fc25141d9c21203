"""The confusion matrix."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cifar_jax.analysis.metrics import confusion_matrix
from cifar_jax.console import printable
from cifar_jax.reports.figures.canvas import BLUE, INK, MUTED, ORANGE, PALE, Canvas
from cifar_jax.reports.wording import compact, shortened

MOST_CLASSES = 100
MOST_WITH_COUNTS = 20  # past this, a cell is too small for a number


class Confusion(NamedTuple):
    """The part of the confusion matrix that is drawn. The whole of it may not fit in memory."""

    drawn: np.ndarray  # the classes of its rows and columns
    counts: np.ndarray  # a row for each label, and a column for each prediction
    totals: np.ndarray  # the images with each of those labels, whatever their prediction

    @classmethod
    def of(cls, labels: np.ndarray, predictions: np.ndarray, classes: int) -> Self:
        """For all the classes, or for those that take part in the most mistakes."""
        wrong = labels != predictions
        mistakes = np.bincount(np.append(labels[wrong], predictions[wrong]), minlength=classes)
        drawn = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
        inside = np.isin(labels, drawn) & np.isin(predictions, drawn)
        rows, columns = (np.searchsorted(drawn, each[inside]) for each in (labels, predictions))
        totals = np.bincount(labels, minlength=classes)[drawn]
        return cls(drawn, confusion_matrix(rows, columns, len(drawn)), totals)


def cell_key(label: int, prediction: int) -> str:
    """The name by which the page's script finds a cell's pictures."""
    return f"{label}-{prediction}"


def confusion_figure(confusion: Confusion, classes: Sequence[str]) -> str:
    """The matrix as SVG, with right answers in blue and mistakes in orange."""
    drawn, counts, totals = confusion
    roomy = len(drawn) <= MOST_WITH_COUNTS
    cell = float(np.clip(380 // len(drawn), 26, 84) if roomy else max(9, 560 // len(drawn)))
    font = min(13, cell - 1)
    names = [shortened(printable(classes[index]), 16) for index in drawn]
    longest = 0.62 * font * max(map(len, names))
    slanted = longest > cell
    left, top = longest + 30, (longest if slanted else font) + 30
    side = cell * len(drawn)

    canvas = Canvas(left + side + 2, top + side + 2, "Confusion matrix", font)
    title = {"fill": MUTED, "font_size": 13}
    canvas.text(left + side / 2, 9, "Prediction", "middle", **title)
    canvas.text(-top - side / 2, 9, "Label", "middle", transform="rotate(-90)", **title)
    canvas.box(left, top, side, side, PALE)
    for place, name in enumerate(names):
        middle = (place + 0.5) * cell
        canvas.text(left - 6, top + middle, name, "end")
        if slanted:
            canvas.text(6 - top, left + middle, name, transform="rotate(-90)")
        else:
            canvas.text(left + middle, top - 12, name, "middle")

    shares = counts / np.maximum(totals[:, None], 1)
    # Mistakes have a scale of their own: beside a good model's diagonal they would all be white.
    worst = max((shares - np.diag(shares.diagonal())).max(), 0.1)
    for row, column in np.argwhere(counts):
        label, prediction = drawn[row], drawn[column]
        right = label == prediction
        strength = 0.14 + 0.86 * shares[row, column] / (1 if right else worst)
        x, y = left + column * cell, top + row * cell
        canvas.box(
            *(x + 0.5, y + 0.5, cell - 1, cell - 1, BLUE if right else ORANGE),
            fill_opacity=f"{strength:.2f}",
            data_cell=cell_key(label, prediction),
        )
        if roomy:
            count = counts[row, column]
            canvas.text(
                *(x + cell / 2, y + cell / 2, str(count) if count < 10**4 else compact(count)),
                anchor="middle",
                fill="white" if right and strength > 0.7 else INK,
                font_size=min(15, cell * 0.36),
            )
    return canvas.markup()
