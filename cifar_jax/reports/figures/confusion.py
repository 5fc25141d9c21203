"""The confusion matrix."""

from collections.abc import Sequence

import numpy as np

from cifar_jax.console import printable
from cifar_jax.reports.figures.canvas import BLUE, INK, MUTED, ORANGE, PALE, Canvas
from cifar_jax.reports.wording import compact, shortened

MOST_CLASSES = 100
MOST_WITH_COUNTS = 20  # past this, a cell is too small for a number


def classes_to_draw(counts: np.ndarray) -> np.ndarray:
    """All of them, or those that take part in the most mistakes."""
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    return np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])


def cell_key(label: int, prediction: int) -> str:
    return f"{label}-{prediction}"


def confusion_figure(counts: np.ndarray, classes: Sequence[str]) -> str:
    drawn = classes_to_draw(counts)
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

    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # Mistakes have a scale of their own: beside a good model's diagonal they would all be white.
    worst = max((shares - np.diag(shares.diagonal())).max(), 0.1)
    for row, column in np.argwhere(counts[np.ix_(drawn, drawn)]):
        label, prediction = drawn[row], drawn[column]
        right = label == prediction
        strength = 0.14 + 0.86 * shares[label, prediction] / (1 if right else worst)
        x, y = left + column * cell, top + row * cell
        canvas.box(
            *(x + 0.5, y + 0.5, cell - 1, cell - 1, BLUE if right else ORANGE),
            fill_opacity=f"{strength:.2f}",
            data_cell=cell_key(label, prediction),
        )
        if roomy:
            count = counts[label, prediction]
            canvas.text(
                *(x + cell / 2, y + cell / 2, str(count) if count < 10**4 else compact(count)),
                anchor="middle",
                fill="white" if right and strength > 0.7 else INK,
                font_size=min(15, cell * 0.36),
            )
    return canvas.markup()
