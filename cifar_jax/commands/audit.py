"""`audit`: every image of a split, ranked by how likely its label is wrong."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from cifar_jax.analysis.label_errors import doubt
from cifar_jax.commands.report import add_to_report
from cifar_jax.config import get_config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.errors import InputError
from cifar_jax.evaluation.held_out import find_split
from cifar_jax.experiments.cross_validation import cross_validated
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.objective import probabilities
from cifar_jax.reports.evidence import GALLERY, thumbnails_of
from cifar_jax.reports.findings import Finding
from cifar_jax.runs.folder import Run

FOLDS = 2


def audit(
    run: str | os.PathLike[str],
    split: str = "train",
    folds: int | None = None,
    stand_in: str | None = None,
    data: str | None = None,
    network: str | type | None = None,
) -> list[dict[str, Any]]:
    """Rows of `id`, `label`, `suggestion` and `score`, the most doubtful first."""
    if split != "train" and (folds or stand_in):
        raise InputError(f"the run's own model judges {split}; leave out --folds and --stand-in")
    if folds is not None and folds < 2:
        raise InputError(f"--folds is {folds}; cross-validation needs at least 2")
    config = get_config(stand_in) if stand_in else None
    folder = Run.open(run)
    classifier = load(folder, network)
    _, images = find_split(folder, classifier.model, split, data)
    if split == "train":
        dataset = Dataset(classifier.classes, {"train": images}, classifier.resize)
        chances = cross_validated(dataset, folds or FOLDS, config)
    else:
        images, chances = _judged_by_own_model(classifier, images, split)

    order, rows = ranked(images, chances, classifier.classes)
    suspects = [row for row in rows[:GALLERY] if row["suggestion"] != row["label"]]
    result = {
        "split": split,
        "count": len(rows),
        "agreement": float(np.mean(chances.argmax(axis=1) == images.labels)),
        "suspects": suspects,
    }
    pictures = thumbnails_of(images, order[: len(suspects)])
    add_to_report(folder, f"audit-{split}", Finding(result, pictures))
    return rows


def ranked(
    split: Split, chances: np.ndarray, classes: Sequence[str]
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """The images' places by falling doubt, and a row for each."""
    scores = doubt(chances, split.labels)
    order = np.argsort(-scores, kind="stable")
    return order, [
        {
            "id": str(split.ids[place]),
            "label": classes[split.labels[place]],
            "suggestion": classes[chances[place].argmax()],
            "score": round(float(scores[place]), 6),
        }
        for place in order
    ]


def _judged_by_own_model(
    classifier: Classifier, split: Split, name: str
) -> tuple[Split, np.ndarray]:
    fresh = split.unseen()
    if not len(fresh):
        raise InputError(f"the model has seen every image of {name}; use --split=train")
    if len(fresh) < len(split):
        notice(f"left out {len(split) - len(fresh):,} images that the model has seen")
    notice(f"one pass of the run's own model over {len(fresh):,} images")
    return fresh, probabilities(classifier.split_logits(fresh)[0], classifier.temperature)
