"""From a source to a data set: decode, match the classes, cut the splits, and note the faults."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.classes import numbered, training_classes
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.data.images.decoded import Decoded, copies_across, decoded_parts, report_skipped
from cifar_jax.data.images.sizing import choose_shape, survey
from cifar_jax.data.relabelling import file_digest, labels_from, noisy
from cifar_jax.data.sources.opening import open_source
from cifar_jax.data.sources.source import UNSPLIT, Source
from cifar_jax.data.splits import cuts
from cifar_jax.data.splits.overlaps import overlaps
from cifar_jax.errors import InputError

TEST, VALIDATION, SUBSET = range(3)  # each draws its own lottery


def load_dataset(data: ConfigDict, accelerator: bool = False, *, strict: bool = True) -> Dataset:
    """The splits to train on. Unless `strict`, any number of files may be unreadable."""
    source = open_source(data)
    main = next(iter(source.parts))
    if main not in ("train", UNSPLIT):
        raise InputError(f"{data.source} has no training split, only {' and '.join(source.parts)}")
    if data.group_column and source.parts[main].groups is None:
        raise InputError(f"data.group_column is set, but {data.source} is not a label table")
    parts = _decoded_at_chosen_shape(source, main, data, accelerator)
    skipped = report_skipped(source, parts, data.source, strict)
    classes = training_classes(parts[main].labels, source.classes, data.source)
    given = _labelled(parts, classes, data.source, "the training")

    splits = _cut(given, parts[main], data)
    facts: dict[str, Any] = {"skipped": skipped, **_overlaps(splits, given, parts)}
    if source.layout:
        facts["layout"] = source.layout
    if data.train_limit is not None:
        splits["train"] = _limited(splits["train"], data.train_limit, data.split_seed)
    if not data.label_noise and not data.label_file:
        return Dataset(classes, splits, data.resize, facts)
    train = splits["train"]
    labels = train.labels
    if data.label_file:
        labels = labels_from(data.label_file, train, parts[main].part.ids, classes)
        facts["label_file_sha256"] = file_digest(data.label_file)
    labels = noisy(labels, len(classes), data.label_noise, data.split_seed)
    splits["train"] = dataclasses.replace(train, labels=labels)
    facts["label_noise"] = float((labels != train.labels).mean())
    return Dataset(classes, splits, data.resize, facts, train.labels)


def load_for_model(
    data: ConfigDict, classes: Sequence[str], image_shape: Sequence[int], resize: str
) -> Dataset:
    """The source's own splits, or the one split `all`, as a saved model takes them."""
    data = copy.deepcopy(data)
    data.group_column = None  # nothing is cut here, so a table need not have it
    source = open_source(data)
    height, width, channels = image_shape
    parts = decoded_parts(source, data.source, (height, width, channels), resize)
    skipped = report_skipped(source, parts, data.source, strict=True)
    splits = _labelled(parts, classes, data.source, "the model's")
    return Dataset(tuple(classes), splits, resize, {"skipped": skipped})


def _decoded_at_chosen_shape(
    source: Source, main: str, data: ConfigDict, accelerator: bool
) -> dict[str, Decoded]:
    shapes = survey(source.parts[main].pictures)  # never a given test split
    height, width, channels = choose_shape(shapes, data, accelerator)
    parts = decoded_parts(source, data.source, (height, width, channels), data.resize)
    if channels == 1 and data.channels is None and parts[main].store.coloured.any():
        channels = 3  # the survey saw only the grey ones
        parts = decoded_parts(source, data.source, (height, width, channels), data.resize)
    if not source.published:
        how = "as they are" if (shapes[:, :2] == (height, width)).all() else f"by {data.resize}"
        kind = "grey" if channels == 1 else "colour"
        notice(f"images: {height} high, {width} wide, {kind}, {how} (data.image_size, data.resize)")
    return parts


def _labelled(
    parts: dict[str, Decoded], classes: Sequence[str], name: str, owner: str
) -> dict[str, Split]:
    splits = {}
    for split, part in parts.items():
        where = name if split == UNSPLIT else f"the {split} split of {name}"
        splits[split] = part.as_split(numbered(part.labels, classes, where, owner))
    return splits


def _cut(given: dict[str, Split], main: Decoded, data: ConfigDict) -> dict[str, Split]:
    """Add the splits that the source does not bring."""
    splits = dict(given)
    whole = splits.pop(UNSPLIT if UNSPLIT in splits else "train")
    left = np.arange(len(whole))

    def hold_out(name: str, fraction: float, purpose: int, spare: int) -> np.ndarray:
        tickets = cuts.lottery(whole.hashes[left, 0], data.split_seed, purpose)
        groups = main.inseparable[left]
        mask = cuts.held_out(whole.labels[left], groups, tickets, fraction, spare)
        if mask.any():
            splits[name] = whole.take(left[mask])
        else:
            notice(f"no {name} split: too few different images or groups in each class to cut one")
        return left[~mask]

    if UNSPLIT in given:  # first, so that val_fraction never moves a test image
        left = hold_out("test", cuts.TEST_FRACTION, TEST, spare=2)
    if data.folds:
        if "validation" in splits:
            notice("the folds are cut from training, so the source's validation split is not used")
        tickets = cuts.lottery(whole.hashes[left, 0], data.split_seed, VALIDATION)
        fold_of = cuts.folds(whole.labels[left], main.inseparable[left], tickets, data.folds)
        splits["validation"] = whole.take(left[fold_of == data.fold])
        left = left[fold_of != data.fold]
    elif not data.val_fraction:
        if splits.pop("validation", None) is not None:
            notice("data.val_fraction is 0, so the source's validation split is not used")
    elif "validation" not in splits:
        left = hold_out("validation", data.val_fraction * len(whole) / len(left), VALIDATION, 1)
    splits["train"] = whole.take(left)
    return {name: splits[name] for name in ("train", "validation", "test") if name in splits}


def _limited(train: Split, limit: int, seed: int) -> Split:
    if limit < (present := len(np.unique(train.labels))):
        raise InputError(f"data.train_limit is {limit}; it must cover the {present} classes")
    if limit >= len(train):
        return train
    tickets = cuts.lottery(train.hashes[:, 0], seed, SUBSET)
    return train.take(cuts.subset(train.labels, tickets, limit))


def _overlaps(
    splits: dict[str, Split], given: dict[str, Split], parts: dict[str, Decoded]
) -> dict[str, Any]:
    copies = copies_across(parts)
    main = next(iter(given))
    homes = {name: name if given.get(name) is split else main for name, split in splits.items()}
    groups = [copies[homes[name]][split.rows] for name, split in splits.items()]
    found = overlaps(splits, np.concatenate(groups))
    for kind, words in (
        ("leaks", "held-out images that repeat one of another split"),
        ("conflicts", "images that repeat one of another class"),
    ):
        if found[kind]["count"]:
            first, second = found[kind]["examples"][0]
            count = found[kind]["count"]
            notice(f"{words}: {count:,}, such as '{second}' and '{first}'; `inspect` shows more")
    return found
