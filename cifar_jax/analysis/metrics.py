"""The figures of a classifier on one split, from its logits."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from cifar_jax.analysis.calibration import log_probabilities, reliability
from cifar_jax.errors import InputError

TOP_K = (3, 5)


def score(
    logits: np.ndarray, labels: np.ndarray, classes: Sequence[str], temperature: float = 1.0
) -> dict[str, Any]:
    """Every metric, as plain JSON values. docs/report.md defines them."""
    logits, labels = np.asarray(logits), np.asarray(labels, np.int64)
    if len(labels) == 0:
        raise InputError("there are no images to score; choose a split that has some")
    predictions = logits.argmax(axis=1)
    right = int((predictions == labels).sum())
    rows = per_class(labels, predictions, classes)
    present = [row for row in rows if row["count"]]
    macro = {
        f"macro_{name}": float(np.mean([row[name] for row in present]))
        for name in ("precision", "recall", "f1")
    }
    # A stable sort breaks ties as argmax does.
    rank = (np.argsort(-logits, axis=1, kind="stable") == labels[:, None]).argmax(axis=1)
    return {
        "count": len(labels),
        "accuracy": right / len(labels),
        "accuracy_ci95": list(wilson_interval(right, len(labels))),
        "balanced_accuracy": macro["macro_recall"],
        **{f"top{k}_accuracy": float(np.mean(rank < k)) for k in TOP_K if k < len(classes)},
        **macro,
        **confidence_metrics(logits, labels, temperature),
        "uncalibrated": confidence_metrics(logits, labels, 1.0),
        "per_class": rows,
    }


def wilson_interval(right: int, count: int, risk: float = 0.05) -> tuple[float, float]:
    """The interval of a share. Unlike p +- 1.96 sigma, it holds near 100% and on few images."""
    z = NormalDist().inv_cdf(1 - risk / 2)
    centre = right + z**2 / 2
    reach = z * math.sqrt(right * (count - right) / count + z**2 / 4)
    low, high = (centre - reach) / (count + z**2), (centre + reach) / (count + z**2)
    return (low if right else 0.0), (high if right < count else 1.0)


def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each label and a column for each prediction."""
    cells = labels.astype(np.int64) * classes + predictions
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def per_class(
    labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str]
) -> list[dict[str, Any]]:
    """A class with no image has null figures; one that is never predicted has precision 0."""
    counts, guesses, hits = (
        np.bincount(values, minlength=len(classes)).tolist()
        for values in (labels, predictions, labels[labels == predictions])
    )
    return [
        {
            "name": name,
            "count": count,
            "precision": hit / max(guessed, 1) if count else None,
            "recall": hit / count if count else None,
            "f1": 2 * hit / (count + guessed) if count else None,
        }
        for name, count, guessed, hit in zip(classes, counts, guesses, hits, strict=True)
    ]


def confidence_metrics(
    logits: np.ndarray, labels: np.ndarray, temperature: float
) -> dict[str, float]:
    """The figures that a temperature changes."""
    logs = log_probabilities(logits, temperature)
    chances = np.exp(logs)
    confidence = chances.max(axis=1)
    truth = labels[:, None] == np.arange(logits.shape[1])
    return {
        "nll": float(np.mean(0.0 - logs[truth])),
        "brier": float(np.square(chances - truth).sum(axis=1).mean()),
        "ece": reliability(confidence, logits.argmax(axis=1) == labels).ece,
        "mean_confidence": float(confidence.mean()),
    }
