"""From a source to a data set: decode the pictures, find their groups, and cut the splits."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.config.schema import KEYS
from cifar_jax.console import notice
from cifar_jax.data.dataset import SPLIT_NAMES, Dataset, Split
from cifar_jax.data.images.decoded import Decoded, choose_format, decoded_parts, report_skipped
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.labels import file_digest, labels_from, noisy, numbered, training_classes
from cifar_jax.data.sources.opening import open_source
from cifar_jax.data.sources.source import UNSPLIT, Source, some
from cifar_jax.data.splits import cuts
from cifar_jax.data.splits.evidence import sizes_of
from cifar_jax.data.splits.groups import Grouping, check_named_groups, find_groups, gather_evidence
from cifar_jax.data.splits.look_alikes import with_look_alikes
from cifar_jax.data.splits.overlaps import overlaps
from cifar_jax.data.splits.seen import NOTABLE_SHARE, TrainedOn, mark_seen_quietly
from cifar_jax.errors import InputError

CLASSES_NAMED = 20
FAR_OFF = 10  # images; a cut that misses its size by fewer, or by less than half, is near enough

Features = Callable[[Split], np.ndarray]  # a backbone's, with a row for each picture


@dataclass(frozen=True, eq=False)
class Pictures:
    """A source, decoded and labelled, before any split is cut."""

    source: Source
    image_format: ImageFormat
    classes: tuple[str, ...]
    decoded: dict[str, Decoded]
    parts: dict[str, Split]  # the source's own splits, or `all` alone
    skipped: list[dict[str, str]]


def load_dataset(
    data: DataConfig,
    accelerator: bool = False,
    *,
    strict: bool = True,
    features: Features | None = None,
) -> Dataset:
    """The splits to train on, as the config's `data` group describes them.

    Photos get a larger size on an `accelerator`. Unless `strict`, any number of files may be
    unreadable. `features` serves `data.group_by_features`. Raises `InputError` for a source that
    cannot be read in exactly one way.
    """
    source = open_source(data)
    if next(iter(source.parts)) not in ("train", UNSPLIT):
        raise InputError(f"{data.source} has no training split, only {' and '.join(source.parts)}")
    image_format = choose_format(source, data, accelerator)
    return cut_dataset(pictures_of(source, data, image_format, None, strict), data, features)


def load_for_model(data: DataConfig, classes: Sequence[str], image_format: ImageFormat) -> Pictures:
    """A source's pictures as a saved model takes them, labelled with that model's classes."""
    reading = dataclasses.replace(
        data, group_column=None
    )  # A table that is only scored need not have it.
    return pictures_of(open_source(reading), data, image_format, tuple(classes), strict=True)


def cut_dataset(pictures: Pictures, data: DataConfig, features: Features | None = None) -> Dataset:
    """Add the splits that the source does not bring, and mark what training will have seen."""
    (main, whole), *others = pictures.parts.items()
    assert whole.evidence is not None
    check_named_groups(pictures.decoded[main], whole.evidence, data)
    grouping = find_groups(whole.evidence, whole.labels)
    # A benchmark set's splits stand, and `train_limit` is there to spare the work on the rest.
    may_look = data.group_by == "auto" and not (pictures.source.published or data.train_limit)
    if features and data.group_by_features and may_look:
        grouping = with_look_alikes(grouping, whole.labels, features(whole))
    whole = dataclasses.replace(whole, groups=grouping.groups, evidence=grouping.evidence)
    data = _without_small_splits(data, grouping, has_validation="validation" in pictures.parts)
    splits = cut_splits(whole, dict(others), data, has_no_splits=main == UNSPLIT)
    given = {name for name, split in others if splits.get(name) is split}

    facts: dict[str, Any] = {"skipped": pictures.skipped, **overlaps(splits, given)}
    caveats = grouping.caveats(pictures.classes) + _missing_splits(splits, main, data)
    caveats += _uneven_cuts(splits, given, grouping, data)
    splits["train"] = limited(splits["train"], data)
    marked, doubts = _mark_given(splits, given)
    splits |= marked
    facts |= {"groups": _describe_groups(grouping), "caveats": caveats + doubts}
    if (path := Path(data.source).expanduser()).exists() and not pictures.source.published:
        facts["location"] = str(path.absolute())
    if pictures.source.layout:
        facts["layout"] = pictures.source.layout
    if pictures.source.set_aside:
        facts["set_aside"] = pictures.source.set_aside
    dataset = dataset_of(pictures, splits, facts, data)
    _announce(dataset)
    return dataset


def dataset_of(
    pictures: Pictures, splits: dict[str, Split], facts: dict[str, Any], data: DataConfig
) -> Dataset:
    """The data set of these splits, with the other training labels that the config may ask for."""
    classes, image_format, true_labels = pictures.classes, pictures.image_format, None
    if image_format.value_range:
        facts = facts | {"value_range": image_format.value_range}
    if data.label_noise or data.label_file:
        train = splits["train"]
        labels = true_labels = train.labels
        if data.label_file:
            ids = next(iter(pictures.source.parts.values())).ids
            labels = labels_from(data.label_file, train, ids, classes)
            facts = facts | {"label_file_sha256": file_digest(data.label_file)}
        labels = noisy(labels, len(classes), data.label_noise, data.split_seed)
        splits = splits | {"train": dataclasses.replace(train, labels=labels)}
        facts = facts | {"label_noise": float((labels != true_labels).mean())}
    return Dataset(
        classes, splits, image_format.resize, facts, true_labels, image_format.value_range
    )


def cut_splits(
    whole: Split,
    given: dict[str, Split],
    data: DataConfig,
    has_no_splits: bool,
    prefer_singles: bool = True,
) -> dict[str, Split]:
    """Training, and whichever held-out splits are not `given`, cut from `whole` by its groups."""
    assert whole.groups is not None
    splits, left, groups = dict(given), np.arange(len(whole)), whole.groups
    strata = whole.labels if data.stratify else np.zeros_like(whole.labels)

    def keys(purpose: cuts.Purpose) -> np.ndarray:
        return cuts.shuffle_keys(whole.hashes[left, 0], data.split_seed, purpose)

    def hold_out(name: str, fraction: float, purpose: cuts.Purpose, spare: int) -> np.ndarray:
        drawn = keys(purpose)
        mask = cuts.held_out(strata[left], groups[left], drawn, fraction, spare, prefer_singles)
        if mask.any():
            splits[name] = whole.take(left[mask])
        return left[~mask]

    if has_no_splits and data.test_fraction:  # first, so that val_fraction never moves a test image
        if data.test_fraction + (0 if data.folds else data.val_fraction) >= 1:
            raise InputError("data.test_fraction and data.val_fraction leave nothing to train on")
        left = hold_out("test", data.test_fraction, cuts.Purpose.TEST, spare=2)
    if data.folds:
        if "validation" in splits:
            notice("the folds are cut from training, so the source's validation split is not used")
        drawn = keys(cuts.Purpose.VALIDATION)
        fold_of = cuts.folds(strata[left], groups[left], drawn, data.folds)
        splits["validation"] = whole.take(left[fold_of == data.fold])
        left = left[fold_of != data.fold]
    elif not data.val_fraction:
        if splits.pop("validation", None) is not None:
            notice("data.val_fraction is 0, so the source's validation split is not used")
    elif "validation" not in splits:
        fraction = data.val_fraction * len(whole) / len(left)
        left = hold_out("validation", fraction, cuts.Purpose.VALIDATION, spare=1)
    splits["train"] = whole.take(left)
    return {name: splits[name] for name in SPLIT_NAMES if name in splits}


def limited(train: Split, data: DataConfig) -> Split:
    """The stratified subset that `data.train_limit` asks for."""
    limit = data.train_limit
    if limit is not None and limit < (present := len(np.unique(train.labels))):
        raise InputError(f"data.train_limit is {limit}; it must cover the {present} classes")
    if limit is None or limit >= len(train):
        return train
    keys = cuts.shuffle_keys(train.hashes[:, 0], data.split_seed, cuts.Purpose.SUBSET)
    return train.take(cuts.subset(train.labels, keys, limit))


def pictures_of(
    source: Source,
    data: DataConfig,
    image_format: ImageFormat,
    classes: tuple[str, ...] | None,
    strict: bool = True,
) -> Pictures:
    """Decode and label an opened source. Without `classes`, its training labels give them."""
    decoded = decoded_parts(source, data.source, image_format)
    skipped = report_skipped(source, decoded, data.source, strict)
    owner = "the model's" if classes else "the training"
    training_labels = next(iter(decoded.values())).labels
    classes = classes or training_classes(training_labels, source.classes, data.source)
    parts = {}
    for name, part in decoded.items():
        where = data.source if name == UNSPLIT else f"the {name} split of {data.source}"
        labels = numbered(part.labels, classes, where, owner)
        evidence = gather_evidence(part, labels, data)
        ids, hashes = part.part.ids[part.rows], evidence.hashes[:, None]
        parts[name] = Split(part.store.pixels, part.rows, labels, ids, hashes, evidence=evidence)
    return Pictures(source, image_format, classes, decoded, parts, skipped)


def _without_small_splits(data: DataConfig, grouping: Grouping, has_validation: bool) -> DataConfig:
    """The settings without the cuts that `data.cross_validate_below` finds too small.

    An experiment on the training images alone needs held-out ones that stay the same, so it keeps
    its cuts, as does a user who has chosen their sizes.
    """
    if has_validation or data.folds or data.train_limit or data.label_noise or data.label_file:
        return data
    groups, dropped = len(np.unique(grouping.groups)), dict[str, Any]()
    for name in ("val_fraction", "test_fraction"):
        share = getattr(data, name)
        if share == KEYS[f"data.{name}"].default and share * groups < data.cross_validate_below:
            dropped[name] = 0.0
    return dataclasses.replace(data, **dropped) if dropped else data


def _describe_groups(grouping: Grouping) -> dict[str, Any]:
    sizes = sizes_of(grouping.groups)
    return {
        "count": len(np.unique(grouping.groups)),
        "grouped": int((sizes > 1).sum()),
        "largest": int(sizes.max()),
        "evidence": grouping.used(),
    }


def _missing_splits(splits: dict[str, Split], main: str, data: DataConfig) -> list[str]:
    """Why a split that was asked for could not be cut."""
    wanted = {"validation": data.val_fraction, "test": main == UNSPLIT and data.test_fraction}
    if not (missing := [name for name, share in wanted.items() if share and name not in splits]):
        return []
    return [
        f"There is no {' and no '.join(missing)} figure, because there is nothing to hold out: "
        "each class has too few different pictures. Copies of one picture, and the pictures of one "
        "group, count as one."
    ]


def _uneven_cuts(
    splits: dict[str, Split], given: set[str], grouping: Grouping, data: DataConfig
) -> list[str]:
    """Where whole groups have made a split far larger or smaller than was asked for."""
    sizes = {name: len(split) for name, split in splits.items() if name not in given}
    shares = {"validation": 1 / data.folds if data.folds else data.val_fraction}
    shares["test"] = data.test_fraction
    asked = {name: round(shares[name] * len(grouping.groups)) for name in shares if name in sizes}
    missed = [
        f"{name} has {sizes[name]:,} images instead of {count:,}"
        for name, count in asked.items()
        if abs(sizes[name] - count) >= FAR_OFF and not count / 2 <= sizes[name] <= 2 * count
    ]
    if not missed or sizes_of(grouping.groups).max() < FAR_OFF:
        return []
    return [
        f"The groups are few and large, so {' and '.join(missed)}. They go by "
        f"{', '.join(grouping.used())}; if those are not groups, set data.group_by=copies."
    ]


def _mark_given(splits: dict[str, Split], given: set[str]) -> tuple[dict[str, Split], list[str]]:
    """The splits that the source brings, with what cannot count marked, and the caveats.

    Validation chooses the epoch and the temperature, so test must be new to it as well.
    """
    if not given:
        return {}, []
    known = trained_on = TrainedOn.of(splits["train"], with_sketches=False)
    marked, caveats = {}, []
    for name in list(splits)[1:]:
        if name in given:
            marked[name], doubts = mark_seen_quietly(splits[name], known)
            caveats += doubts
        known += TrainedOn.of(marked.get(name, splits[name]), with_sketches=False)
    if "test" in given and "validation" in splits:
        test, counted = splits["test"], len(marked["test"].unseen())
        if counted < len(test):
            count = len(mark_seen_quietly(test, trained_on)[0].unseen()) - counted
            if count > NOTABLE_SHARE * len(test):
                caveats.append(
                    f"{count:,} of the {len(test):,} test images repeat validation images or share "
                    "their groups. Validation chose the epoch, so the test figure leaves them out."
                )
    return marked, list(dict.fromkeys(caveats))


def _announce(dataset: Dataset) -> None:
    """Print how the source was understood, so that a wrong reading is seen at once."""
    classes, facts = np.array(dataset.classes), dataset.facts
    counts = {
        name: np.bincount(split.labels, minlength=len(classes))
        for name, split in dataset.splits.items()
    }
    totals = np.sum(list(counts.values()), axis=0)
    named = [f"{name} {count:,}" for name, count in zip(classes, totals, strict=True)]
    rest = f" and {len(named) - CLASSES_NAMED:,} more" * (len(named) > CLASSES_NAMED)
    notice(f"{len(classes):,} classes: {', '.join(named[:CLASSES_NAMED])}{rest}")
    notice("splits: " + ", ".join(f"{name} {count.sum():,}" for name, count in counts.items()))
    if (groups := facts["groups"])["grouped"]:
        notice(
            f"groups: {groups['grouped']:,} images share a group of up to {groups['largest']:,}, "
            f"going by {', '.join(groups['evidence'])}. Each group stays in one split; "
            "data.group_by=copies or none turns that off"
        )
    for name, count in counts.items():
        if len(absent := classes[count == 0]):
            notice(f"classes with no {name} image: {len(absent):,} ({some(absent)})")
    by = " and ".join(facts["leaks"]["by"])
    for kind, words in (
        ("leaks", f"held-out images that are related to one of another split, going by {by}"),
        ("conflicts", "images that repeat one of another class"),
    ):
        if count := facts[kind]["count"]:
            first, second = facts[kind]["examples"][0]
            notice(f"{words}: {count:,}, such as '{second}' and '{first}'; `inspect` shows more")
    for caveat in facts["caveats"]:
        notice(caveat)
