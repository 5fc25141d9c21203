"""Which classes a model is clearly worse at, as far as the images can tell."""

from typing import Any

from cifar_jax.analysis.intervals import wilson_interval

RISK = 0.05


def weak_classes(scores: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of `scores["per_class"]` whose recall is too low for luck, in the classes' order.

    Such a class's interval lies below the other classes' mean recall, and below the interval of
    all their images together. Among 100 classes a few look weak by luck, so each class's interval
    is widened by Bonferroni's correction.
    """
    present = [row for row in scores["per_class"] if row["count"]]
    if len(present) < 2:
        return []
    right, summed_size = scores["accuracy"] * scores["count"], sum(map(_size, present))

    def is_weak(row: dict[str, Any]) -> bool:
        highest = wilson_interval(row["recall"] * _size(row), _size(row), RISK / len(present))[1]
        others = round(right - row["recall"] * row["count"]) / (scores["count"] - row["count"])
        size = min(summed_size - _size(row), _size(scores))  # a group can span classes
        mean = (scores["balanced_accuracy"] * len(present) - row["recall"]) / (len(present) - 1)
        return highest < min(mean, wilson_interval(others * size, size)[0])

    return list(filter(is_weak, present))


def _size(scores: dict[str, Any]) -> float:
    return scores.get("effective_count", scores["count"])
