"""Whether the model's confidence can be believed, and what a threshold on it buys."""

import numpy as np

from cifar_jax.analysis.calibration import answered_above, reliability
from cifar_jax.analysis.thresholds import suggested_threshold, threshold_results
from cifar_jax.inference.logit_tables import top_probabilities
from cifar_jax.reports.blocks import Block, Command, Figure, Figures, Section, Table, Text
from cifar_jax.reports.evidence import Evidence
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.canvas import BLUE, GREY, ORANGE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.wording import decimal, estimate, in_groups, percent


def confidence(facts: Facts) -> Section:
    """The calibration before and after the temperature, and a table of thresholds."""
    after, before = facts.scores, facts.scores.uncalibrated
    story = f"On the {facts.images}, {percent(after.accuracy)} of answers are right. "
    if facts.metrics.validation:
        is_folded = facts.metrics.is_cross_validated
        fitted_on = "the cross-validated predictions" if is_folded else "validation"
        story += (
            f"Dividing the logits by a temperature of {facts.evidence.temperature:.2f}, fitted on "
            f"{fitted_on}, takes the mean confidence from {percent(before.mean_confidence)} to "
            f"{percent(after.mean_confidence)}, the calibration error from {before.ece:.4f} "
            f"to {after.ece:.4f}, and the negative log-likelihood from "
            f"{decimal(before.nll)} to {decimal(after.nll)}. It changes no answer, and "
            "every prediction uses it."
        )
    else:
        story += (
            f"The mean confidence is {percent(after.mean_confidence)}. It is uncalibrated: "
            "there is no validation split to fit a temperature on."
        )
    charts = Figures([_reliability(facts.evidence), _coverage(facts)])
    return Section("Confidence", [Text(story), charts, *_thresholds(facts)])


def _reliability(evidence: Evidence) -> Figure:
    curves = [("before", top_probabilities(evidence.logits), ORANGE)]
    if evidence.temperature != 1:
        curves.append(("after", evidence.confidence, BLUE))
    series = [Series("", (0, 1), (0, 1), GREY)]
    for name, claimed, colour in curves:
        bins = reliability(claimed, evidence.correct)
        series.append(
            Series(name, bins.confidence, bins.accuracy, colour, bins.images / len(claimed))
        )
    return Figure(
        "reliability",
        line_chart(series, Axis("Confidence", "share"), Axis("Accuracy by confidence", "share")),
        "Honest confidence lies on the diagonal. A larger dot holds more images.",
    )


def _coverage(facts: Facts) -> Figure:
    evidence = facts.validation or facts.evidence
    thresholds = np.quantile(evidence.confidence, np.linspace(0, 0.98, 50), method="lower")
    answered, right = answered_above(evidence.confidence, evidence.correct, thresholds)
    curve = Series("accuracy", answered / len(evidence.labels), right / answered, BLUE)
    return Figure(
        "coverage",
        line_chart(
            [curve], Axis("Images answered", "share"), Axis("Accuracy by coverage", "share")
        ),
        f"Accuracy on the {facts.images_of(facts.tuning_split)}, when the model answers only for "
        "those that it is surest of.",
    )


def _thresholds(facts: Facts) -> list[Block]:
    """From validation alone: a threshold chosen on test would spoil the test figure."""
    if (evidence := facts.validation) is None:
        return [Text("No threshold is suggested: there is no held-out validation to choose it on.")]
    results = threshold_results(evidence.confidence, evidence.correct, evidence.groups)
    rows = [
        [
            f"{result.threshold:g}" if result.threshold else "None",
            f"{result.answered:,}{in_groups(result.group_count)}",
            percent(result.answered / len(evidence.labels)),
            estimate(result.accuracy, result.accuracy_ci95),
        ]
        for result in results
    ]
    blocks: list[Block] = [
        Text(f"What a threshold on the confidence does to the {facts.images_of('validation')}:"),
        Table(["Threshold", "Images answered", "Share", "Right among those (95% interval)"], rows),
    ]
    if (threshold := suggested_threshold(results)) is None:
        return [*blocks, Text("None is suggested: none clearly halves the share of wrong answers.")]
    story = (
        f"{threshold:g} is the lowest that halves the share of wrong answers. To have the model "
        "say that it is unsure below it:"
    )
    command = Command(f"cifar-jax predict RUN PICTURES --threshold={threshold:g}")
    return [*blocks, Text(story), command]
