"""Whether the model's confidence can be believed, and what a threshold on it buys."""

import numpy as np

from cifar_jax.analysis.calibration import answered_above, probabilities, reliability
from cifar_jax.reports.blocks import Command, Figure, Figures, Section, Table, Text
from cifar_jax.reports.evidence import Evidence
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.canvas import BLUE, GREY, ORANGE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.wording import percent

THRESHOLDS = np.array([0.5, 0.7, 0.9, 0.95, 0.99])


def confidence(facts: Facts) -> Section:
    after, before = facts.scores, facts.scores["uncalibrated"]
    story = f"On the {facts.images}, {percent(after['accuracy'])} of answers are right. "
    if facts.metrics.get("validation"):
        story += (
            f"Dividing the logits by a temperature of {facts.evidence.temperature:.2f}, fitted on "
            f"validation, takes the mean confidence from {percent(before['mean_confidence'])} to "
            f"{percent(after['mean_confidence'])}, the calibration error from {before['ece']:.4f} "
            f"to {after['ece']:.4f}, and the negative log-likelihood from {before['nll']:.4f} to "
            f"{after['nll']:.4f}. It changes no answer, and every prediction uses it."
        )
    else:
        story += (
            f"The mean confidence is {percent(after['mean_confidence'])}. It is uncalibrated: "
            "there is no validation split to fit a temperature on."
        )
    return Section(
        "Confidence",
        [
            Text(story),
            Figures([_reliability(facts.evidence), _coverage(facts.evidence)]),
            _thresholds(facts.evidence),
            Text("To have the model say that it is unsure below a threshold:"),
            Command("cifar-jax predict RUN PICTURES --threshold=0.9"),
        ],
    )


def _reliability(evidence: Evidence) -> Figure:
    curves = [("before", probabilities(evidence.logits).max(axis=1), ORANGE)]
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


def _coverage(evidence: Evidence) -> Figure:
    thresholds = np.quantile(evidence.confidence, np.linspace(0, 0.98, 50), method="lower")
    answered, right = answered_above(evidence.confidence, evidence.correct, thresholds)
    curve = Series("accuracy", answered / len(evidence.labels), right / answered, BLUE)
    return Figure(
        "coverage",
        line_chart(
            [curve], Axis("Images answered", "share"), Axis("Accuracy by coverage", "share")
        ),
        "Accuracy when the model answers only for the images that it is surest of.",
    )


def _thresholds(evidence: Evidence) -> Table:
    answered, right = answered_above(evidence.confidence, evidence.correct, THRESHOLDS)
    rows = [
        [f"{level:g}", percent(n / len(evidence.labels)), percent(hits / n if n else None)]
        for level, n, hits in zip(THRESHOLDS, answered, right, strict=True)
    ]
    return Table(["Threshold", "Images answered", "Right among those"], rows)
