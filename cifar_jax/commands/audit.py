"""`audit`: rank the images of a split by how likely their label is to be wrong."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from cifar_jax import objective
from cifar_jax.analysis.label_errors import doubt, judged_by_heads
from cifar_jax.commands.report import add_to_report
from cifar_jax.config import ConfigDict, DataConfig, checked, get_config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset, Split, pixel_statistics
from cifar_jax.data.images.sizing import choose_shape
from cifar_jax.devices.hardware import on_accelerator
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.evaluation.held_out import find_split
from cifar_jax.experiments.cross_validation import cross_validated
from cifar_jax.inference.backbone import Backbone
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.inference.forward import variables_of
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.reports.evidence import GALLERY, thumbnails_of
from cifar_jax.reports.findings import Finding
from cifar_jax.runs.folder import Run
from cifar_jax.training.resolving import with_starting_point
from cifar_jax.training.starting_point import StartingPoint

FOLDS = 2  # Each costs a proxy model's training.
HEAD_FOLDS = 10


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

    A model may have memorised its training labels, so it cannot judge them. They are judged in
    cross-validation: by linear heads on the run's pretrained backbone, as it was before training,
    or else by small proxy models. The other splits are judged by the run's own model.

    Args:
        run: The run's folder.
        split: `train`, `validation` or `test`.
        folds: The number of cross-validation folds for the training split. By default it is 10
            with a backbone, and 2 with proxy models.
        proxy_model: The recipe or config file of the proxy models. `probe` lends its backbone
            to a run that has none.
        data: A data source to use in place of the run's own.
        network: The code of the user's own network, if it is needed to load the model.

    Returns:
        A row for each image, the most doubtful first. It has the fields `id`, `label`,
        `suggestion` (the likeliest class) and `score` (above 0.5 if that is not the label).

    Raises:
        InputError: If the run or its data cannot be read, or an option does not suit the split.

    Example:
        >>> rows = cifar_jax.audit("runs/digits", "validation")
        >>> len(rows), rows[0].score > rows[-1].score
        (180, True)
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
    if split == "train":
        images, probabilities = _cross_validated(folder, classifier.model, data, folds, config)
    else:
        _, images = find_split(folder, classifier.model, split, data)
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


def _cross_validated(
    run: Run, model: SavedModel, data: str | None, folds: int | None, proxy: ConfigDict | None
) -> tuple[Split, np.ndarray]:
    """The training images, and their probabilities from models that did not train on them."""
    backbone: Backbone | None
    if proxy is not None and proxy.train.method == "linear_probe":
        train, backbone = _backbone_of_recipe(run, model, data, proxy)
    else:
        _, train = find_split(run, model, "train", data)
        backbone = _unbiased_backbone(run, model, train) if proxy is None else None
    if backbone is None:
        dataset = Dataset(model.classes, {"train": train}, model.resize)
        return train, cross_validated(dataset, folds or FOLDS, proxy)
    notice(f"judging {len(train):,} labels with linear heads on the pretrained backbone")
    features = backbone.of_split(train)
    return train, judged_by_heads(features, train, len(model.classes), folds or HEAD_FOLDS)


def _backbone_of_recipe(
    run: Run, model: SavedModel, data: str | None, recipe: ConfigDict
) -> tuple[Split, Backbone]:
    """A probe's backbone, and the run's training images at the size that it takes."""
    start = StartingPoint.of(checked(recipe).model.init_from)
    options = DataConfig.of(with_starting_point(recipe, start).data)
    shape = choose_shape(np.array([model.image_shape]), options, on_accelerator())
    _, train = find_split(run, replace(model, image_shape=shape), "train", data)
    if start.has_learnt(train):
        raise InputError(f"{recipe.model.init_from} was trained on these images; it cannot judge")
    statistics = start.statistics or pixel_statistics(train, options.normalize)
    return train, start.backbone(shape, statistics)


def _unbiased_backbone(run: Run, model: SavedModel, train: Split) -> Backbone | None:
    """The run's pretrained backbone as it was before it met these labels, if that can be had."""
    if model.frozen_backbone:
        return Backbone.of(model)
    config = get_config(run.config)
    if model.stablehlo or not config.model.init_from:
        return None
    try:
        start = StartingPoint.of(config.model.init_from)
    except CifarJaxError as error:
        notice(f"the run's starting weights are out of reach, so proxy models judge: {error}")
        return None
    is_backbone = start.is_pretrained or config.train.method == "linear_probe"
    if not is_backbone or start.has_learnt(train):
        return None
    return start.backbone(model.image_shape, variables_of(model.weights)["preprocessing"])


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
