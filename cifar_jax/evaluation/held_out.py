"""Find the images to score a saved model on, and mark those that it has seen."""

import dataclasses
from contextlib import suppress
from pathlib import Path

import numpy as np

from cifar_jax.config import DataConfig, get_config
from cifar_jax.config.schema import KEYS, READING_KEYS
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.loading import Pictures, cut_dataset, load_for_model, pictures_of
from cifar_jax.data.sources.listing import stamp
from cifar_jax.data.sources.opening import BUILTIN, is_published, source_root
from cifar_jax.data.sources.source import UNSPLIT, Part, Source
from cifar_jax.data.splits import format_1
from cifar_jax.data.splits.groups import find_groups
from cifar_jax.data.splits.records import Members, members_of, read_members
from cifar_jax.data.splits.seen import TrainedOn, mark_seen
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference.opening import trained_on_of
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.reports.evidence import load_arrays
from cifar_jax.reports.facts import read_metrics
from cifar_jax.runs.folder import Run

MOST = 0.5  # A source that holds this share of a split's pictures holds that split.


def load_split(run: Run, model: SavedModel, name: str, source: str | None = None) -> Split:
    """One of the run's splits, without the images that the model has seen, unless that is all."""
    _, split = find_split(run, model, name, source)
    require_new_pictures(run, name, split)
    return split.unseen() or split


def find_split(
    run: Run, model: SavedModel, name: str | None, source: str | None
) -> tuple[str, Split]:
    """The split to score and its name, with `Split.seen` set unless it is `train`.

    Without a `source`, it is the run's own split, by default validation, and must be unchanged.
    A `source` that holds the run's data, wherever it is now, gives the same split. Any other gives
    its own split of that name, or all of its pictures if it has no splits.
    """
    data = DataConfig.of(get_config(run.config).data)
    data = dataclasses.replace(data, source=source or _where_the_data_is(run, data.source))
    if source is None:
        name = name or "validation"
        return name, _own_split(run, model, data, name)

    try:
        pictures = _load(data, model)
    except InputError:  # The keys that said how to read the run's source may not suit another.
        if not any(getattr(data, key) for key in READING_KEYS):
            raise
        data = dataclasses.replace(data, **{key: KEYS[key].default for key in READING_KEYS})
        pictures = _load(data, model)
    parts = pictures.parts
    wanted = name or "validation"
    is_given = wanted in parts and wanted != "train"  # Validation may have been cut from `train`.
    if not is_given and (found := _among(run, pictures, data, wanted)):
        return wanted, found
    if name == "validation" and UNSPLIT in parts and is_cross_validated(run):
        name = UNSPLIT  # The run cut no such split from its own pictures, so none is cut here.
    name = name or (next(iter(parts)) if len(parts) == 1 else "validation")
    if name not in parts and parts.keys() & {"train", UNSPLIT}:
        # A label file is for the run's own training images alone.
        cutting = dataclasses.replace(data, label_file=None, cross_validate_below=0)
        parts = parts | cut_dataset(pictures, cutting).splits
    split = _marked(parts, name, source, trained_on_of(model, run.root))
    return name, split if name in ("train", "validation") else _with_the_runs_marks(split, run)


def find_split_without_run(
    model: SavedModel, folder: Path, name: str | None, source: str
) -> tuple[str, Split]:
    """As `find_split`, for a model alone. How its data was cut is unknown, so none is cut here."""
    parts = _load(DataConfig(source=source), model).parts
    name = name or next(each for each in ("validation", "test", *parts) if each in parts)
    return name, _marked(parts, name, source, trained_on_of(model, folder))


def is_cross_validated(run: Run) -> bool:
    """Whether the run is finished, and cross-validation took the place of its validation split."""
    try:
        return read_metrics(run).is_cross_validated
    except InputError:  # The model can be scored without its metrics.json.
        return False


def require_new_pictures(run: Run, name: str, split: Split) -> None:
    """Raise `InputError` if a cross-validated model would be scored on what it was fitted to."""
    if name != "train" and not len(split.unseen()) and is_cross_validated(run):
        raise InputError(
            f"the model was fitted to all {len(split):,} of these pictures, or to their copies or "
            "groups, so it cannot be scored on them. Name new pictures with --data=SOURCE; "
            "`cifar-jax evaluate RUN` gives its cross-validated figure"
        )


def dataset_of_format_1(run: Run, data: DataConfig) -> Dataset | None:
    """The data set that a run of format 1 started with; None for any other run, or other data."""
    if not (run.data.is_file() and run.identity.is_file()):
        return None
    with suppress(InputError, KeyError, TypeError):  # Claiming the folder will say what is wrong.
        if read_json(run.identity)["format_version"] == 1:
            recorded = read_json(run.data)
            image_format = ImageFormat(tuple(recorded["image_shape"]), recorded["resize"])
            pictures = load_for_model(data, recorded["classes"], image_format)
            if dataset := format_1.recut(pictures, data, _fingerprints(run)):
                kept = {k: v for k, v in recorded.items() if k in format_1.FACTS}
                return dataclasses.replace(dataset, facts=kept | dataset.facts)
    return None


def _with_the_runs_marks(split: Split, run: Run) -> Split:
    """The run also left out the test pictures that are related to its validation split."""
    if not run.splits.is_file() or not (test := read_members(run.splits).get("test")):
        return split
    marked = np.isin(split.hashes[:, 0], test.hashes[test.seen])
    return dataclasses.replace(split, seen=marked if split.seen is None else marked | split.seen)


def _where_the_data_is(run: Run, source: str) -> str:
    """A relative path meant the folder in which `train` ran, which data.json remembers."""
    if is_published(source):  # A folder of the same name is not what the run meant.
        return BUILTIN + source.removeprefix(BUILTIN)
    if source.startswith("tfds:"):
        return source
    for path in filter(None, (read_json(run.data).get("location"), source)):
        if Path(path).expanduser().exists():
            return path
    raise InputError(f"the run's data is no longer at {source}; say where it is with --data=SOURCE")


def _own_split(run: Run, model: SavedModel, data: DataConfig, name: str) -> Split:
    fingerprints = _fingerprints(run)
    if name not in (*fingerprints, "train") and is_cross_validated(run):
        raise InputError(
            f"{run.root} has no {name} split: it was cross-validated, and its model was then "
            "fitted to every training picture. Name new pictures with --data=SOURCE"
            + (", or give --split=test" if "test" in fingerprints else "")
        )
    if name not in fingerprints:
        raise InputError(
            f"{run.root} has no {name} split; give --split={' or '.join(fingerprints)}, or name "
            "other images with --data=SOURCE"
        )
    if not run.splits.is_file() and (split := _listed_in_format_1(run, model, data, name)):
        return split
    pictures = _load(data, model)
    if members := _members(run, pictures, data).get(name):
        split, relabelled = members.find_in(list(pictures.parts.values()))
        if len(split) == len(members.hashes) and not relabelled:
            return split
    raise InputError(
        f"the {name} split has changed since {run.root} was trained; "
        "to score the data as it is now, name it with --data=SOURCE"
    )


def _among(run: Run, pictures: Pictures, data: DataConfig, name: str) -> Split | None:
    """The run's split of this name, if these pictures are the run's data."""
    splits, parts = _members(run, pictures, data), list(pictures.parts.values())
    hashes = np.concatenate([part.hashes[:, 0] for part in parts])
    if name not in splits or any(
        np.isin(splits[each].hashes, hashes).mean() < MOST for each in ("train", name)
    ):
        return None
    split, relabelled = splits[name].find_in(parts)
    known = np.concatenate([members.hashes for members in splits.values()])
    changes = {
        "are gone": len(splits[name].hashes) - len(split),
        "have a new label": relabelled,
    }
    said = "".join(f"; {count:,} of its images {what}" for what, count in changes.items() if count)
    if (others := int((~np.isin(hashes, known)).sum())) and UNSPLIT in pictures.parts:
        said += f"; {others:,} images are in none of its splits, and --split=all scores those too"
    notice(f"{data.source} holds the run's data, so this is the run's own {name} split{said}")
    return split


def _members(run: Run, pictures: Pictures, data: DataConfig) -> dict[str, Members]:
    if run.splits.is_file():
        return read_members(run.splits)
    with suppress(InputError):  # These pictures cannot be cut so, and so are not the run's.
        if dataset := format_1.recut(pictures, data, _fingerprints(run)):
            return members_of(dataset)
    return {}


def _listed_in_format_1(run: Run, model: SavedModel, data: DataConfig, name: str) -> Split | None:
    """A scored split, from the files and labels that its report lists.

    This holds even where today's rules find other classes or pictures in the source.
    """
    listing, root = run.analysis / f"{name}.npz", source_root(data.source)
    if root is None or not listing.is_file():
        return None
    saved = load_arrays(listing)
    paths, labels = saved["ids"].tolist(), np.array(model.classes)[saved["labels"]].tolist()
    if not all((root / path).is_file() for path in paths):
        return None
    files = [str(root.resolve() / path) for path in paths]
    part = Part(files, np.array(labels), stamp(files), np.array(paths))
    source = Source({f"stored {name}": part})
    (split,) = pictures_of(source, data, model.image_format, model.classes).parts.values()
    if split.fingerprint != _fingerprints(run)[name]:
        return None
    if name == "train":
        return mark_seen(split, TrainedOn())
    trained_on = TrainedOn(model.trained_on)
    with suppress(InputError):  # It is read under whichever classes it is found to have today.
        everything = next(iter(load_for_model(data, (), model.image_format).parts.values()))
        if evidence := everything.evidence:
            evidence = find_groups(evidence, everything.labels).evidence
            if (learnt := np.isin(evidence.hashes, model.trained_on)).any():
                trained_on = TrainedOn(model.trained_on, evidence=(evidence.take(learnt),))
    return mark_seen(split, trained_on)


def _fingerprints(run: Run) -> dict[str, str]:
    return {name: split["fingerprint"] for name, split in read_json(run.data)["splits"].items()}


def _load(data: DataConfig, model: SavedModel) -> Pictures:
    return load_for_model(data, model.classes, model.image_format)


def _marked(splits: dict[str, Split], name: str, source: str, trained_on: TrainedOn) -> Split:
    if name not in splits:
        raise InputError(f"{source} has no {name} split here; give --split={' or '.join(splits)}")
    split = dataclasses.replace(splits[name], seen=None)
    # `train` is scored whole, but its groups are still needed, for intervals and for folds.
    return mark_seen(split, TrainedOn() if name == "train" else trained_on)
