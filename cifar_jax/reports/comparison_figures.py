"""The error bars and the overlaid curves of a comparison."""

from collections.abc import Sequence
from typing import Any

from cifar_jax.reports.blocks import Figure, Figures, Section, Text
from cifar_jax.reports.figures.canvas import PALETTE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.figures.intervals import Estimate, interval_chart
from cifar_jax.reports.wording import shortened

Rows = Sequence[dict[str, Any]]


def estimates_figure(rows: Rows, labels: Sequence[str], split: str) -> Figure:
    estimates = [
        Estimate(
            label, row["accuracy"], row["accuracy_ci95"] or row["images_ci95"], row["accuracies"]
        )
        for label, row in zip(labels, rows, strict=True)
    ]
    chart = interval_chart(estimates, f"{split.capitalize()} accuracy")
    caption = "A ring for each seed; the mean and its 95% interval."
    if not all(row["accuracy_ci95"] for row in rows):
        caption += " With one seed, the interval is over images."
    return Figure("accuracy", chart, caption)


def curves_section(rows: Rows, labels: Sequence[str]) -> Section:
    # Beside a loss that has exploded, every other curve would be flat.
    sound = [i for i, row in enumerate(rows) if not row.get("exploded")] or range(len(rows))
    ranked = sorted(sound, key=lambda i: -rows[i]["accuracy"])
    shown, figures = sorted(ranked[: len(PALETTE)]), []
    for name, title, unit in (
        ("val_accuracy", "Validation accuracy", "share"),
        ("val_loss", "Validation loss", "number"),
        ("train_accuracy", "Training accuracy", "share"),
        ("train_loss", "Training loss", "number"),
    ):
        series = [
            Series(shortened(labels[i], 40), range(1, len(values) + 1), values, colour)
            for i, colour in zip(shown, PALETTE, strict=False)
            if None not in (values := rows[i]["curves"][name])
        ]
        if series:
            chart = line_chart(series, Axis("Epoch", "whole"), Axis(title, unit))
            figures.append(Figure(name, chart, ""))
    story = "Means over the seeds, without test-time views."
    if len(sound) < len(rows):
        story += " Settings whose loss exploded are not drawn."
    if len(shown) < len(sound):
        story += f" Only the {len(shown)} settings with the highest means are drawn."
    return Section("Curves", [Text(story), Figures(figures)])
