"""How good the model is, what to do next, and how training went."""

from collections.abc import Callable
from typing import Any

from cifar_jax.reports.advice import advice
from cifar_jax.reports.blocks import Block, Figure, Figures, Note, Section, Table, Text, Tiles
from cifar_jax.reports.cautions import commonest_share
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.canvas import BLUE, ORANGE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.wording import (
    ABSENT,
    compact,
    counted,
    cross_validation_in_words,
    decimal,
    duration,
    interval,
    percent,
)

METRICS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "count": ("Images", "{:,}".format),
    "group_count": ("Groups", "{:,}".format),
    "accuracy": ("Accuracy", "{:.2%}".format),
    "accuracy_ci95": ("95% interval", interval),
    "accuracy_no_tta": ("Accuracy, one view", "{:.2%}".format),
    "balanced_accuracy": ("Balanced accuracy", percent),
    "top3_accuracy": ("Top-3 accuracy", percent),
    "top5_accuracy": ("Top-5 accuracy", percent),
    "macro_precision": ("Macro precision", percent),
    "macro_f1": ("Macro F1", percent),
    "nll": ("Negative log-likelihood", decimal),
    "brier": ("Brier score", decimal),
    "ece": ("Calibration error (ECE)", decimal),
}


def verdict(facts: Facts) -> Section:
    """The caveats, the headline figures and the advice. A training figure is never a headline."""
    scores, metrics = facts.scores, facts.metrics
    caveats = [Note("Read this first", " ".join(facts.caveats), "")] if facts.caveats else []
    size = "Parameters", compact(metrics.parameters), f"{metrics.latency_ms:.2f} ms an image"
    if facts.is_held_out:
        tiles = [
            (
                f"{facts.word_for(facts.split).capitalize()} accuracy",
                percent(scores.accuracy, 2),
                f"95% interval {interval(scores.accuracy_ci95)}",
            ),
            ("Macro F1", percent(scores.macro_f1), "classes count equally"),
            ("Mean confidence", percent(scores.mean_confidence), f"ECE {scores.ece:.3f}"),
        ]
        summary = (
            f"The model is right on {round(scores.accuracy * scores.count):,} of "
            f"{facts.images}. Always naming the commonest class would score "
            f"{percent(commonest_share(scores))}."
        )
        if folds := scores.cross_validation_folds:
            summary += f" {cross_validation_in_words(folds)}"
    else:
        tiles = [("Accuracy", "Not measured", "no image was held out")]
        summary = (
            "The figures below are from training images, and the model has seen every one. They "
            "show only how well it fits them."
        )
    notes: list[Block] = [*advice(facts)] or [
        Text("No sign of overfitting, underfitting, leakage or a weak class.")
    ]
    return Section("Verdict", [*caveats, Tiles([*tiles, size]), Text(summary), *notes])


def training(facts: Facts) -> Section:
    """The learning curves, and every metric for every split."""
    metrics = facts.metrics
    if metrics.head_penalty:
        return Section("Training", [Text(_probe_story(facts)), *_all_metrics(facts)])
    chosen = "the best in validation" if metrics.validation else "the last"
    story = (
        f"Training took {duration(metrics.seconds.total)} for "
        f"{counted(metrics.epochs, 'epoch')}"
        f"{' and stopped early' if metrics.stopped_early else ''}. "
        f"The model is that of epoch {metrics.best_epoch}, {chosen}. "
        "The training curves are measured while learning, with any augmentation."
    )
    curves = [_curve(facts, "accuracy", "share"), _curve(facts, "loss", "number")]
    return Section("Training", [Text(story), Figures(curves), *_all_metrics(facts)])


def _probe_story(facts: Facts) -> str:
    metrics, how = facts.metrics, "as the config sets it"
    if facts.config["train.head_penalty"] == "auto":
        how = "chosen by cross-validation" if metrics.is_cross_validated else "chosen on validation"
        how = how if metrics.validation else "the default"
    return (
        f"This is a linear probe, which took {duration(metrics.seconds.total)}. The weights of "
        f"{facts.config['model.init_from']} stayed as they were, and only the last layer was "
        f"fitted to their features. Its L2 penalty is {metrics.head_penalty:g}, {how}."
    )


def _curve(facts: Facts, measure: str, unit: str) -> Figure:
    series: list[Series] = []
    for name, prefix, colour in (("training", "train", ORANGE), ("validation", "val", BLUE)):
        column = f"{prefix}_{measure}"
        rows = [row for row in facts.history if column in row]
        if rows or not series:
            epochs, values = ([row[key] for row in rows] for key in ("epoch", column))
            series.append(Series(name, epochs, values, colour))
    best = facts.metrics.best_epoch
    mark = (best, f"best: epoch {best}") if len(series) > 1 else None
    chart = line_chart(series, Axis("Epoch", "whole"), Axis(measure.capitalize(), unit), mark)
    return Figure(measure, chart, "")


def _all_metrics(facts: Facts) -> list[Block]:
    splits = {name: each for name, each in facts.metrics.splits.items() if not each.all_trained_on}
    rows = []
    for name, (title, show) in METRICS.items():
        values = [getattr(scores, name) for scores in splits.values()]
        if any(value is not None for value in values):
            rows.append([title, *(ABSENT if value is None else show(value) for value in values)])
    story = "Below, every split is measured alike: the saved model, with no augmentation."
    if facts.metrics.is_cross_validated:
        story = (
            "The cross-validated column is of the folds' heads, and any other of the saved model."
        )
    if "train" in splits and splits["train"].count < facts.data["splits"]["train"]["count"]:
        story += " The training split is sampled."
    if "train" in splits and len(splits) > 1:
        held_out = "cross-validation" if facts.metrics.is_cross_validated else facts.tuning_split
        gap = splits["train"].accuracy - splits[facts.tuning_split].accuracy
        story += f" The gap from training to {held_out} is {100 * gap:.1f} points."
    titles = [facts.word_for(name).capitalize() for name in splits]
    return [Text(story), Table(["", *titles], rows)]
