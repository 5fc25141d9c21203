"""Score a classifier on a split, and record the result in its run."""

from dataclasses import dataclass, replace

import numpy as np

from cifar_jax.analysis.metrics import score
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.files import csv_text, write_text
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.logit_tables import top_classes, top_probabilities
from cifar_jax.reports import evidence
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import Scores


@dataclass(frozen=True)
class Scored:
    """The images that counted, the model's logits for them, and the figures."""

    split: Split
    logits: np.ndarray
    scores: Scores


def score_split(
    classifier: Classifier,
    name: str,
    split: Split,
    known: tuple[np.ndarray, np.ndarray] | None = None,
) -> Scored:
    """The metrics on those of the split's images that the model has not seen.

    If it has seen them all they all count, and the metrics say that they are not held out. `known`
    holds the logits of the images that count, with and without the views, if they are at hand.
    """
    left_out = 0
    if not (unseen := split.unseen()):
        notice(f"{name} is not held out: the model has seen each image, a copy or its group")
    elif left_out := len(split) - len(unseen):
        notice(f"{name}: left out {left_out:,} images whose copy or group the model has seen")
        split = unseen
    logits, plain = known or classifier.split_logits(split)
    scores = score(logits, split.labels, classifier.classes, classifier.temperature, split.groups)
    scores = replace(scores, all_trained_on=not unseen, left_out_as_trained_on=left_out)
    if classifier.model.views != "plain":
        scores = replace(scores, accuracy_no_tta=float((top_classes(plain) == split.labels).mean()))
    return Scored(split, logits, scores)


def record(run: Run, classifier: Classifier, scored: dict[str, Scored]) -> None:
    """Save what the report is built from, and predictions.csv for test, or else validation."""
    evidence.record(
        run, classifier.classes, {name: (s.split, s.logits) for name, s in scored.items()}
    )
    if result := scored.get("test") or scored.get("validation"):
        names = np.array(classifier.classes)
        columns = (result.split.ids, names[result.split.labels], names[top_classes(result.logits)])
        confidence = top_probabilities(result.logits, classifier.temperature)
        rows = zip(
            *(column.tolist() for column in columns), map("{:.6f}".format, confidence), strict=True
        )
        write_text(run.predictions, csv_text(("id", "label", "prediction", "confidence"), rows))
