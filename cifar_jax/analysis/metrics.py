"""The figures of a classifier on one split, from its logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cifar_jax.analysis.calibration import reliability
from cifar_jax.analysis.intervals import group_counts, share_interval
from cifar_jax.errors import InputError
from cifar_jax.inference.logit_tables import per_image
from cifar_jax.objective import log_probabilities

TOP_K = (3, 5)


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    temperature: float = 1.0,
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Every metric, as plain JSON values. docs/report.md defines them.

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
    present = [row for row in rows if row["count"]]
    macro = {
        f"macro_{name}": float(np.mean([row[name] for row in present]))
        for name in ("precision", "recall", "f1")
    }
    return {
        "count": len(labels),
        **group_counts(groups),
        "accuracy": right / len(labels),
        "accuracy_ci95": share_interval(right, len(labels), groups),
        "balanced_accuracy": macro["macro_recall"],
        **{f"top{k}_accuracy": float(np.mean(rank < k)) for k in TOP_K if k < len(classes)},
        **macro,
        **_confidence_metrics(logits, labels, correct, temperature),
        "uncalibrated": _confidence_metrics(logits, labels, correct, 1.0),
        "per_class": rows,
    }


def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each label and a column for each prediction."""
    cells = labels.astype(np.int64) * classes + predictions
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def per_class(
    labels: np.ndarray,
    predictions: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    """Each class's figures, with their counts and 95% intervals.

    A class with no image has null figures. One that is never predicted has precision 0, with no
    interval.
    """
    rows = []
    for label, name in enumerate(classes):
        own, guessed = np.flatnonzero(labels == label), np.flatnonzero(predictions == label)
        count, predicted, hits = len(own), len(guessed), int((predictions[own] == label).sum())
        own_groups, guessed_groups = (None if groups is None else groups[p] for p in (own, guessed))
        rows.append(
            {
                "name": name,
                "count": count,
                "precision": hits / max(predicted, 1) if count else None,
                "recall": hits / count if count else None,
                "f1": 2 * hits / (count + predicted) if count else None,
                "predicted": predicted,
                "precision_ci95": (
                    share_interval(hits, predicted, guessed_groups) if count and predicted else None
                ),
                "recall_ci95": share_interval(hits, count, own_groups) if count else None,
                **group_counts(own_groups),
            }
        )
    return rows


def _prediction_and_rank(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank is how many classes come before the label. Ties are broken as argmax breaks them."""
    own = np.take_along_axis(logits, labels[:, None], axis=1)
    is_earlier = np.arange(logits.shape[1]) < labels[:, None]
    return logits.argmax(axis=1), ((logits > own) | ((logits == own) & is_earlier)).sum(axis=1)


def _confidence_metrics(
    logits: np.ndarray, labels: np.ndarray, correct: np.ndarray, temperature: float
) -> dict[str, float]:
    """The figures that a temperature changes."""

    def measure(block: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        logs = log_probabilities(block, temperature)
        probabilities = np.exp(logs)
        truth = labels[:, None] == np.arange(block.shape[1])
        brier = np.square(probabilities - truth).sum(axis=1)
        return 0.0 - logs[truth], brier, probabilities.max(axis=1)

    nll, brier, confidence = per_image(measure, logits, labels)
    return {
        "nll": float(nll.mean()),
        "brier": float(brier.mean()),
        "ece": reliability(confidence, correct).ece,
        "mean_confidence": float(confidence.mean()),
    }
