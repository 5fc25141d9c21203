"""Find the images to score a saved model on, and keep out those that it has trained on."""

import numpy as np

from cifar_jax.config import ConfigDict, default_config, get_config
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.data.loading import load_dataset, load_for_model
from cifar_jax.data.sources import cifar
from cifar_jax.data.sources.source import UNSPLIT
from cifar_jax.devices import hardware
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference.classifier import Classifier
from cifar_jax.run import Run


def is_published(source: str) -> bool:
    """Whether anyone can get these images by this name. A TFDS set may be the user's own."""
    return source in (*cifar.SETS, "digits")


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
    if source or name != "train":  # the file is for the run's own training images alone
        data.label_file = None
    splits: dict[str, Split] = {}
    if source:
        splits = _own_splits(data, classifier)
        name = name or (next(iter(splits)) if len(splits) == 1 else "validation")
    name = name or "validation"
    if name not in splits and (not source or splits.keys() & {"train", UNSPLIT}):
        data.image_size, data.channels = classifier.image_shape[:2], classifier.image_shape[2]
        splits = splits | _cut_as_in(
            run, load_dataset(data, hardware.on_accelerator()), name, source
        )
    return name, _chosen(splits, name, data.source)


def given_split(classifier: Classifier, name: str | None, source: str) -> tuple[str, Split]:
    """For a model without its run. How that cut its data is unknown, so nothing is cut here."""
    data = default_config().data
    data.source = source
    splits = _own_splits(data, classifier)
    name = name or next(n for n in ("validation", "test", *splits) if n in splits)
    return name, _chosen(splits, name, source)


def _own_splits(data: ConfigDict, classifier: Classifier) -> dict[str, Split]:
    dataset = load_for_model(data, classifier.classes, classifier.image_shape, classifier.resize)
    return dataset.splits


def _chosen(splits: dict[str, Split], name: str, source: str) -> Split:
    if name not in splits:
        raise InputError(f"{source} has no {name} split here; give --split={' or '.join(splits)}")
    return splits[name]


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
