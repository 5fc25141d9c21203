"""Find the images to score a saved model on, and keep out those that it has trained on."""

import numpy as np

from cifar_jax.config import get_config
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.data.loading import load_dataset, load_for_model
from cifar_jax.data.source import UNSPLIT
from cifar_jax.devices import hardware
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference.classifier import Classifier
from cifar_jax.run import Run


def unseen(split: Split, trained_on: np.ndarray) -> Split:
    """If every image was trained on they all stay, and the score says that it is not held out."""
    return split.without(trained_on) or split


def load_split(run: Run, classifier: Classifier, name: str, source: str | None = None) -> Split:
    """Unless it is `train`, without the images that the model has trained on."""
    name, split = whole_split(run, classifier, name, source)
    return split if name == "train" else unseen(split, classifier.model.trained_on)


def whole_split(
    run: Run, classifier: Classifier, name: str | None, source: str | None
) -> tuple[str, Split]:
    """By default validation, or all of a `source` that has no splits."""
    data = get_config(run.config).data
    data.source = source or data.source
    splits: dict[str, Split] = {}
    if source:
        splits = load_for_model(
            data, classifier.classes, classifier.image_shape, classifier.resize
        ).splits
        name = name or (next(iter(splits)) if len(splits) == 1 else "validation")
    name = name or "validation"
    if name not in splits and (not source or splits.keys() & {"train", UNSPLIT}):
        data.image_size, data.channels = classifier.image_shape[:2], classifier.image_shape[2]
        splits = splits | _cut_as_in(
            run, load_dataset(data, hardware.on_accelerator()), name, source
        )
    if name not in splits:
        raise InputError(
            f"{data.source} has no {name} split here; give --split={' or '.join(splits)}"
        )
    return name, splits[name]


def _cut_as_in(run: Run, dataset: Dataset, name: str, source: str | None) -> dict[str, Split]:
    recorded = read_json(run.data)
    now = dataset.splits[name].fingerprint if name in dataset.splits else None
    changed = now != recorded["splits"].get(name, {}).get("fingerprint")
    if source is None and (changed or list(dataset.classes) != recorded["classes"]):
        raise InputError(
            f"the {name} split has changed since {run.root} was trained; "
            "to score the data as it is now, name it with --data=SOURCE"
        )
    if list(dataset.classes) != recorded["classes"]:
        raise InputError(f"{source} lacks some of the model's classes; leave out --split")
    return dataset.splits
