"""The figures of a classifier on one split, from its logits."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from cifar_jax.analysis.calibration import reliability
from cifar_jax.analysis.intervals import (
    RISK,
    count_groups,
    effective_count,
    share_interval,
    wilson_interval,
)
from cifar_jax.errors import InputError
from cifar_jax.inference.logit_tables import per_image
from cifar_jax.objective import log_probabilities
from cifar_jax.runs.records import Calibration, ClassScores, Scores


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    temperature: float = 1.0,
    groups: np.ndarray | None = None,
) -> Scores:
    """Every figure for these logits. docs/report.md defines them.

    `groups` has a number for each image, shared by those that are not independent, such as the
    frames of one scene. It widens the intervals, and changes no other figure.
    Raises InputError if there is no image, and CifarJaxError if a logit is not finite.
    """
    logits, labels = np.asarray(logits), np.asarray(labels, np.int64)
    if len(labels) == 0:
        raise InputError("there are no images to score; choose a split that has some")
    predictions, rank = per_image(_prediction_and_rank, logits, labels)
    correct = predictions == labels
    right = int(correct.sum())
    rows = per_class(labels, predictions, classes, groups)
    present = [(row.precision, row.recall, row.f1) for row in rows if row.count]
    precision, recall, f1 = (float(np.mean(column)) for column in zip(*present, strict=True))
    top3, top5 = (float(np.mean(rank < k)) if k < len(classes) else None for k in (3, 5))
    return Scores(
        count=len(labels),
        group_count=count_groups(groups),
        effective_count=effective_count(groups),
        accuracy=right / len(labels),
        accuracy_ci95=share_interval(right, len(labels), groups),
        balanced_accuracy=recall,
        top3_accuracy=top3,
        top5_accuracy=top5,
        macro_precision=precision,
        macro_recall=recall,
        macro_f1=f1,
        **asdict(_confidence_metrics(logits, labels, correct, temperature)),
        uncalibrated=_confidence_metrics(logits, labels, correct, 1.0),
        per_class=rows,
    )


def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each label and a column for each prediction."""
    cells = labels.astype(np.int64) * classes + predictions
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def per_class(
    labels: np.ndarray,
    predictions: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None = None,
) -> list[ClassScores]:
    """Each class's figures, with their counts and 95% intervals.

    A class with no image has None for its figures. One that is never predicted has precision 0,
    with no interval.
    """
    rows = []
    for label, name in enumerate(classes):
        own, guessed = np.flatnonzero(labels == label), np.flatnonzero(predictions == label)
        count, predicted, hits = len(own), len(guessed), int((predictions[own] == label).sum())
        own_groups, guessed_groups = (None if groups is None else groups[p] for p in (own, guessed))
        rows.append(
            ClassScores(
                name=name,
                count=count,
                precision=hits / max(predicted, 1) if count else None,
                recall=hits / count if count else None,
                f1=2 * hits / (count + predicted) if count else None,
                predicted=predicted,
                precision_ci95=(
                    share_interval(hits, predicted, guessed_groups) if count and predicted else None
                ),
                recall_ci95=share_interval(hits, count, own_groups) if count else None,
                group_count=count_groups(own_groups),
                effective_count=effective_count(own_groups),
            )
        )
    return rows


def _prediction_and_rank(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank is how many classes come before the label. Ties are broken as argmax breaks them."""
    own = np.take_along_axis(logits, labels[:, None], axis=1)
    is_earlier = np.arange(logits.shape[1]) < labels[:, None]
    return logits.argmax(axis=1), ((logits > own) | ((logits == own) & is_earlier)).sum(axis=1)


def _confidence_metrics(
    logits: np.ndarray, labels: np.ndarray, correct: np.ndarray, temperature: float
) -> Calibration:
    """The figures that a temperature changes."""

    def measure(block: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        logs = log_probabilities(block, temperature)
        probabilities = np.exp(logs)
        truth = labels[:, None] == np.arange(block.shape[1])
        brier = np.square(probabilities - truth).sum(axis=1)
        return 0.0 - logs[truth], brier, probabilities.max(axis=1)

    nll, brier, confidence = per_image(measure, logits, labels)
    return Calibration(
        nll=float(nll.mean()),
        brier=float(brier.mean()),
        ece=reliability(confidence, correct).ece,
        mean_confidence=float(confidence.mean()),
    )


def weak_classes(scores: Scores) -> list[ClassScores]:
    """The rows of `scores.per_class` whose recall is too low for luck, in the classes' order.

    Such a class's interval lies below the other classes' mean recall, and below the interval of
    all their images together. Among 100 classes a few look weak by luck, so each class's interval
    is widened by Bonferroni's correction.
    """
    present = [row for row in scores.per_class if row.count]
    if len(present) < 2:
        return []
    right, summed_size = scores.accuracy * scores.count, sum(map(_size, present))

    def is_weak(row: ClassScores) -> bool:
        recall = row.recall or 0.0
        highest = wilson_interval(recall * _size(row), _size(row), RISK / len(present))[1]
        others = round(right - recall * row.count) / (scores.count - row.count)
        size = min(summed_size - _size(row), _size(scores))  # a group can span classes
        mean = (scores.balanced_accuracy * len(present) - recall) / (len(present) - 1)
        return highest < min(mean, wilson_interval(others * size, size)[0])

    return list(filter(is_weak, present))


def _size(scores: Scores | ClassScores) -> float:
    return scores.effective_count or scores.count
