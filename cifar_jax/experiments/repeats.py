"""Finished runs, gathered into the settings that they repeat over seeds and folds."""

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from cifar_jax.config import flatten
from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.reports import evidence
from cifar_jax.reports.facts import Facts
from cifar_jax.runs.folder import Run
from cifar_jax.runs.identity import Identity
from cifar_jax.runs.records import Metrics

REPEATS = ("seed", "data.fold", "eval.test")  # keys in which the runs of one setting may differ
EXPLODED_LOSS = 1000.0  # guessing among 10,000 classes has a loss of 9.2
EXPLAINED_BY = {  # the config keys of which a changed fingerprint may be a mere consequence
    "inputs.train": "data.",
    "inputs.label_file": "data.label_file",
    "inputs.loss": "train.loss",
    "inputs.code": "model.",
    "inputs.helpers": "model.",
    "inputs.initial_weights": "model.init_from",
}


def setting_of(identity: Identity) -> dict[str, Any]:
    """What a run shares with its repeats, by dotted key, down to the entries of `model.args`."""
    inputs = {f"inputs.{name}": text and text[:8] for name, text in asdict(identity.inputs).items()}
    left_out = [*REPEATS, "inputs.validation", "inputs.test"]
    if identity.config["data"]["folds"]:
        left_out.append("inputs.train")
    kept = {k: v for k, v in (identity.deciding | inputs).items() if k not in left_out}
    return flatten(kept, whole_tables=False)


def differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    """The keys that are not the same in all. A fingerprint counts only if no key explains it."""
    keys = dict.fromkeys(key for setting in settings for key in setting)
    found = [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]
    causes = [[s.get(key) for key in found if not key.startswith("inputs.")] for s in settings]

    def is_explained(key: str) -> bool:
        seen: dict[str, Any] = {}
        values = zip(map(repr, causes), (setting.get(key) for setting in settings), strict=True)
        follows = all(seen.setdefault(cause, value) == value for cause, value in values)
        return follows and any(other.startswith(EXPLAINED_BY[key]) for other in found)

    return [key for key in found if key not in EXPLAINED_BY or not is_explained(key)]


@dataclass(frozen=True, eq=False)
class Repeat:
    """One finished run, with its answers on the split that is compared."""

    run: Run
    identity: Identity
    metrics: Metrics
    history: list[dict[str, float]]
    images: tuple[str, ...]  # fingerprints of the scored images with their labels, and the classes
    ids: np.ndarray
    correct: np.ndarray
    groups: np.ndarray  # a number for each image, shared by those that are not independent

    @classmethod
    def read(cls, run: Run, split: str) -> Self:
        """Raises `InputError` if the run has no held-out figure for the split."""
        facts, identity = Facts.read(run), Identity.read(run)
        if split not in facts.metrics.splits:
            advice = (
                "train it with data.val_fraction above 0, or give --split=test"
                if split == "validation"
                else "run `cifar-jax evaluate RUN --split=test` first"
            )
            raise InputError(f"{run.root} has no {split} figure; {advice}")
        if facts.metrics.splits[split].all_trained_on:
            raise InputError(f"{run.root} has trained on all its {split} images; leave it out")
        scored = evidence.load(run, split, 1.0)
        is_folded = facts.metrics.splits[split].cross_validation_folds
        images = (
            facts.data["splits"]["train" if is_folded else split]["fingerprint"],
            *facts.classes,
        )
        groups = np.arange(len(scored.ids)) if scored.groups is None else scored.groups
        return cls(
            run, identity, facts.metrics, facts.history, images, scored.ids, scored.correct, groups
        )

    @property
    def seed(self) -> int:
        return self.identity.config["seed"]


@dataclass(frozen=True, eq=False)
class Setting:
    """The runs that differ only in their seed or fold."""

    values: dict[str, Any]
    repeats: list[Repeat]
    seeds: list[int]
    correct: np.ndarray  # (seeds, images): whether that seed's model got the image right
    groups: np.ndarray  # each image's group, which is the same in all the settings

    @property
    def accuracies(self) -> list[float]:
        return self.correct.mean(axis=1).tolist()

    @property
    def has_exploded(self) -> bool:
        """Whether a loss was ever far beyond what even confident mistakes give."""
        epochs = (epoch for repeat in self.repeats for epoch in repeat.history)
        losses = (epoch.get(name, 0) for epoch in epochs for name in ("train_loss", "val_loss"))
        return any(loss > EXPLODED_LOSS for loss in losses)


def settings_among(runs: Iterable[Run], split: str) -> list[Setting]:
    """Gather the runs into settings. Raises `InputError` if their scored images differ."""
    groups: dict[str, dict[Any, Repeat]] = {}
    for repeat in (Repeat.read(run, split) for run in runs):
        group = groups.setdefault(json.dumps(setting_of(repeat.identity), sort_keys=True), {})
        place = repeat.seed, repeat.identity.config["data"]["fold"], repeat.images
        if (first := group.setdefault(place, repeat)) is not repeat:
            notice(f"{repeat.run.root} repeats {first.run.root}, seed and all, so it counts once")
    repeats = [list(group.values()) for group in groups.values()]
    everything = [repeat for group in repeats for repeat in group]
    for ours in repeats:
        _require_same_images(_of_seed(repeats[0], repeats[0][0].seed), ours, split)
    # A run leaves out the images that it has trained on, so they are left out for all.
    shared = {
        images: functools.reduce(np.intersect1d, (r.ids for r in everything if r.images == images))
        for images in sorted({repeat.images for repeat in everything})
    }
    image_groups = _image_groups(everything, shared)
    return [_setting(group, shared, image_groups) for group in repeats]


def _image_groups(repeats: list[Repeat], shared: dict[tuple[str, ...], np.ndarray]) -> np.ndarray:
    """The group of each shared image. Where runs group them differently, the fewest groups hold."""
    parts, first_free = [], 0
    for images, ids in shared.items():
        each = (r.groups[_places(r.ids, ids)] for r in repeats if r.images == images)
        parts.append(first_free + min(each, key=lambda groups: len(np.unique(groups))))
        first_free = parts[-1].max(initial=first_free) + 1
    return np.concatenate(parts)


def _of_seed(group: Sequence[Repeat], seed: int) -> list[Repeat]:
    return [repeat for repeat in group if repeat.seed == seed]


def _require_same_images(reference: list[Repeat], group: list[Repeat], split: str) -> None:
    for seed in {repeat.seed for repeat in group}:
        ours = _of_seed(group, seed)
        folded = ours[0].identity.config["data"]["folds"]
        same = {r.images for r in ours} == {r.images for r in reference}
        if not same or (len(ours) > 1 and not folded):
            other = ours[-1] if ours[-1] is not reference[0] else ours[0]
            raise InputError(
                f"{reference[0].run.root} and {other.run.root} were scored on different {split} "
                "images or labels, so they cannot be ranked; give all runs the same data, "
                "data.split_seed, data.val_fraction and folds"
            )


def _setting(
    group: list[Repeat], shared: dict[tuple[str, ...], np.ndarray], image_groups: np.ndarray
) -> Setting:
    def correct(repeats: list[Repeat]) -> np.ndarray:
        """Folds are joined where they score different images, and averaged where the same."""
        parts = [
            np.mean([r.correct[_places(r.ids, ids)] for r in repeats if r.images == images], axis=0)
            for images, ids in shared.items()
        ]
        return np.concatenate(parts)

    seeds = sorted({repeat.seed for repeat in group})
    rows = np.array([correct(_of_seed(group, seed)) for seed in seeds])
    return Setting(setting_of(group[0].identity), group, seeds, rows, image_groups)


def _places(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order = np.argsort(ids, kind="stable")
    return order[np.isin(ids[order], wanted)]
