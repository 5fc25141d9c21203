"""`audit`: rank the images of a split by how likely their label is to be wrong."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from cifar_jax import objective
from cifar_jax.analysis.label_errors import doubt
from cifar_jax.commands.report import add_to_report
from cifar_jax.config import get_config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.errors import InputError
from cifar_jax.evaluation.held_out import find_split
from cifar_jax.experiments.cross_validation import cross_validated
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.reports.evidence import GALLERY, thumbnails_of
from cifar_jax.reports.findings import Finding
from cifar_jax.runs.folder import Run

FOLDS = 2


@dataclass(frozen=True)
class JudgedLabel:
    """One image's label, beside the opinion of a model that did not train on it."""

    id: str
    label: str
    suggestion: str  # the class that the model predicts
    score: float  # from 0 to 1; the higher, the more likely the label is wrong


def audit(
    run: str | os.PathLike[str],
    split: str = "train",
    folds: int | None = None,
    proxy_model: str | None = None,
    data: str | None = None,
    network: str | type | None = None,
) -> list[JudgedLabel]:
    """Rank a split's labels, and add the most doubtful to the run's report.

    A model may have memorised its training labels, so it cannot judge them. They are judged by
    proxy models in cross-validation. The other splits are judged by the run's own model.

    Args:
        run: The run's folder.
        split: `train`, `validation` or `test`.
        folds: The number of cross-validation folds for the training split; 2 by default.
        proxy_model: The recipe or config file of the proxy models.
        data: A data source to use in place of the run's own.
        network: The code of the user's own network, if it is needed to load the model.

    Returns:
        A row for each image, the most doubtful first.

    Raises:
        InputError: If the run or its data cannot be read, or an option does not suit the split.
    """
    if split != "train" and (folds or proxy_model):
        raise InputError(
            f"the {split} split is judged by the run's own model, and needs no proxy models; "
            "leave out --folds and --stand-in"
        )
    if folds is not None and folds < 2:
        raise InputError(f"--folds is {folds}; cross-validation needs at least 2")
    config = get_config(proxy_model) if proxy_model else None
    folder = Run.open(run)
    classifier = load(folder, network)
    _, images = find_split(folder, classifier.model, split, data)
    if split == "train":
        dataset = Dataset(classifier.classes, {"train": images}, classifier.resize)
        probabilities = cross_validated(dataset, folds or FOLDS, config)
    else:
        images, probabilities = _judged_by_own_model(classifier, images, split)

    order, rows = ranked(images, probabilities, classifier.classes)
    suspects = [asdict(row) for row in rows[:GALLERY] if row.suggestion != row.label]
    result = {
        "split": split,
        "count": len(rows),
        "agreement": float(np.mean(probabilities.argmax(axis=1) == images.labels)),
        "suspects": suspects,
    }
    pictures = thumbnails_of(images, order[: len(suspects)])
    add_to_report(folder, f"audit-{split}", Finding(result, pictures))
    return rows


def ranked(
    split: Split, probabilities: np.ndarray, classes: Sequence[str]
) -> tuple[np.ndarray, list[JudgedLabel]]:
    """Return the images' indices from the most to the least doubtful, and a row for each."""
    scores = doubt(probabilities, split.labels)
    order = np.argsort(-scores, kind="stable")
    return order, [
        JudgedLabel(
            id=str(split.ids[index]),
            label=classes[split.labels[index]],
            suggestion=classes[probabilities[index].argmax()],
            score=round(float(scores[index]), 6),
        )
        for index in order
    ]


def _judged_by_own_model(
    classifier: Classifier, split: Split, name: str
) -> tuple[Split, np.ndarray]:
    unseen = split.unseen()
    if not len(unseen):
        raise InputError(f"the model has seen every image of {name}; use --split=train")
    if len(unseen) < len(split):
        notice(f"left out {len(split) - len(unseen):,} images that the model has seen")
    notice(f"judging {len(unseen):,} labels with the run's own model")
    return unseen, objective.probabilities(
        classifier.split_logits(unseen)[0], classifier.temperature
    )
