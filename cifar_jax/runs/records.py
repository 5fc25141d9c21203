"""What metrics.json holds, as typed records. docs/report.md defines each figure.

The fields are in the order of the file. One that has a default is written only if it differs.
"""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar

import msgspec

Record = TypeVar("Record")
Interval = list[float]  # the low and the high end of a 95% interval


@dataclass(frozen=True)
class ClassScores:
    """The figures of one class. They are None if it has no image."""

    name: str
    count: int
    precision: float | None
    recall: float | None
    f1: float | None
    predicted: int | None  # how often it was the answer; None as format 1 stored it
    precision_ci95: Interval | None
    recall_ci95: Interval | None
    group_count: int | None = None
    effective_count: float | None = None


@dataclass(frozen=True)
class Calibration:
    """The figures that a temperature changes."""

    nll: float
    brier: float
    ece: float
    mean_confidence: float


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The figures of a model on one split."""

    count: int
    group_count: int | None = None  # None if every image stands alone
    effective_count: float | None = None  # how many independent images the groups are worth
    accuracy: float
    accuracy_ci95: Interval
    balanced_accuracy: float
    top3_accuracy: float | None = None
    top5_accuracy: float | None = None
    macro_precision: float
    macro_recall: float
    macro_f1: float
    nll: float
    brier: float
    ece: float
    mean_confidence: float
    uncalibrated: Calibration  # the last four figures again, at a temperature of 1
    per_class: list[ClassScores]
    all_trained_on: bool = False
    left_out_as_trained_on: int = 0
    accuracy_no_tta: float | None = None
    # If set, these are training images, each scored by a head that was fitted without its fold.
    cross_validation_folds: int | None = None


@dataclass(frozen=True)
class ConvexityCheck:
    """Whether the logits proved convex in the input. docs/convex.md describes the check."""

    constrained: bool  # False for the unconstrained twin, which should fail
    passed: bool
    weights: int
    negative_weights: int
    pairs: int
    inequalities: int
    violations: int
    largest_gap: float


@dataclass(frozen=True)
class NoiseFigures:
    """How much of the label noise one epoch's weights have learnt. A share of no images is None."""

    epoch: int
    validation_accuracy: float | None
    right_labels_fitted: float | None
    wrong_labels_memorised: float | None
    wrong_labels_corrected: float | None


@dataclass(frozen=True)
class NoiseCounts:
    """How many images the shares in `NoiseFigures` were measured on."""

    validation: int
    right_labels: int
    wrong_labels: int


@dataclass(frozen=True, kw_only=True)
class LabelNoise:
    """The best epoch beside the last, for a run whose training labels were changed on purpose."""

    changed: float  # the share of the training labels
    counts: NoiseCounts | None = None  # Format 1 has none.
    best: NoiseFigures
    last: NoiseFigures


@dataclass(frozen=True)
class Seconds:
    """Where a run's time went."""

    total: float
    compile: float
    train: float


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The result of a finished run. A split that was not scored is None."""

    parameters: int
    best_epoch: int
    epochs: int
    stopped_early: bool
    temperature: float
    views: str
    latency_ms: float
    seconds: Seconds
    head_penalty: float | None = None  # Only a linear probe has one.
    convexity: ConvexityCheck | None = None
    label_noise: LabelNoise | None = None
    caveats: tuple[str, ...] = ()  # whole sentences on why the figures may mislead
    train: Scores | None
    validation: Scores | None
    test: Scores | None

    @property
    def is_cross_validated(self) -> bool:
        """Whether `validation` holds a cross-validated figure, and not that of a split."""
        return bool(self.validation and self.validation.cross_validation_folds)

    @property
    def splits(self) -> dict[str, Scores]:
        """The scores of each split that has some."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: scores for name, scores in named.items() if scores}


def to_json(record: Any) -> Any:
    """A record as dicts and lists, without the fields that are at their defaults."""
    if is_dataclass(record):
        values = ((field, getattr(record, field.name)) for field in fields(record))
        return {field.name: to_json(value) for field, value in values if value != field.default}
    return list(map(to_json, record)) if isinstance(record, list | tuple) else record


def from_json(content: Any, kind: type[Record]) -> Record:
    """The reverse of `to_json`. Unknown keys are ignored, and a record is returned as it is.

    Raises `msgspec.ValidationError` if a field is missing or has another type.
    """
    return content if isinstance(content, kind) else msgspec.convert(content, kind)
