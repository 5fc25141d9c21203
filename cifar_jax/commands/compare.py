"""`compare`: runs side by side, with the seeds of each setting taken together."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cifar_jax.analysis import significance
from cifar_jax.analysis.intervals import count_groups, share_interval
from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.experiments.repeats import Setting, differing, settings_among
from cifar_jax.experiments.sweep_folder import SweepFolder
from cifar_jax.reports.comparison import Comparison, Difference, Row
from cifar_jax.runs.folder import SWEEP_FILE, Run
from cifar_jax.runs.records import to_json

Folder = str | os.PathLike[str]
CURVES = ("train_loss", "train_accuracy", "val_loss", "val_accuracy")
CROSS_VALIDATED = (
    "These figures are cross-validated on the training images. The best of several is a little "
    "optimistic, since the same images chose it."
)


def compare(
    runs: Folder | Iterable[Folder], split: str = "validation", against: str = "best"
) -> Comparison:
    """Put finished runs side by side, and test whether their differences are more than luck.

    Runs that differ only in their seed or fold are taken together, as one setting.

    Args:
        runs: Run folders or sweep folders, or a single one.
        split: `validation`, or `test` to report a result. Never choose a setting on `test`.
        against: What each row is tested against: the `best`, or the `nearest` of those above it.

    Returns:
        A `Comparison` with a row for each setting. docs/experiments.md describes it.

    Raises:
        InputError: If a run is unfinished, has no figure for the split, or was scored on other
            images than the rest.

    Example:
        >>> comparison = cifar_jax.compare(["runs/digits"])
        >>> comparison.rows[comparison.best]["name"]
        'quickstart'
    """
    if split not in ("validation", "test") or against not in ("best", "nearest"):
        raise InputError("split must be validation or test, and against best or nearest")
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    found, sweeps = _opened(Path(folder).expanduser() for folder in folders)
    settings = settings_among(found, split)
    if not settings:
        raise InputError("there is no finished run to compare; give run folders, or a sweep's")
    settings.sort(key=lambda setting: setting.has_exploded)  # those last, the others as given
    swept = (key for sweep in sweeps for setting in sweep.trials.values() for key in setting)
    keys = list(dict.fromkeys([*differing([setting.values for setting in settings]), *swept]))
    rows = [_row(setting, keys, split) for setting in settings]
    best = max(range(len(rows)), key=lambda i: (round(rows[i]["accuracy"], 9), -rows[i]["nll"]))
    against_best = _differences(settings, [best] * len(rows))
    shown = against_best if against == "best" else _differences(settings, _nearest(rows))
    for row, difference, from_best in zip(rows, shown, against_best, strict=True):
        row["against"], row["against_best"] = difference, from_best
    failures = {name: cause for sweep in sweeps for name, cause in sweep.failures().items()}
    groups = settings[0].groups
    is_folded = bool(settings[0].repeats[0].metrics.splits[split].cross_validation_folds)
    return Comparison(
        split,
        len(groups),
        rows,
        best,
        failures,
        group_count=count_groups(groups),
        caveats=_caveats(settings) + [CROSS_VALIDATED] * is_folded,
    )


def _caveats(settings: Sequence[Setting]) -> list[str]:
    """Each caveat of the runs, once. One that only some settings have starts with their numbers."""
    rows: dict[str, list[str]] = {}
    for number, setting in enumerate(settings, 1):
        for caveat in dict.fromkeys(c for run in setting.repeats for c in run.metrics.caveats):
            rows.setdefault(caveat, []).append(f"#{number}")
    return [
        caveat if len(numbers) == len(settings) else f"{', '.join(numbers)}: {caveat}"
        for caveat, numbers in rows.items()
    ]


def _opened(folders: Iterable[Path]) -> tuple[list[Run], list[SweepFolder]]:
    runs, sweeps = [], []
    for folder in folders:
        if not (folder / SWEEP_FILE).is_file():
            runs.append(Run.open(folder))
            continue
        sweeps.append(sweep := SweepFolder.read(folder))
        runs += sweep.sound_runs()
        if count := len(sweep.unfinished()):
            notice(
                f"{count} of the {len(sweep.trials)} trials in {folder} failed or are unfinished, "
                "so their settings are left out"
            )
    return runs, sweeps


def _row(setting: Setting, keys: Sequence[str], split: str) -> Row:
    metrics, images = [repeat.metrics for repeat in setting.repeats], setting.correct.shape[1]
    # Only as far as every repeat went, or the mean would jump where one stopped early.
    epochs = list(zip(*(repeat.history for repeat in setting.repeats), strict=False))
    row: Row = {
        "name": setting.repeats[0].identity.config["name"],
        "settings": {key: setting.values[key] for key in keys if key in setting.values},
        "runs": [str(repeat.run.root) for repeat in setting.repeats],
        "seeds": setting.seeds,
        "accuracies": setting.accuracies,
        "accuracy": float(np.mean(setting.accuracies)),
        "accuracy_ci95": significance.mean_interval(setting.accuracies),
        "images_ci95": share_interval(
            round(images * setting.correct.mean()), images, setting.groups
        ),
        "exploded": setting.has_exploded,
        "nll": float(np.mean([m.splits[split].nll for m in metrics])),
        "parameters": metrics[0].parameters,
        "best_epoch": float(np.mean([m.best_epoch for m in metrics])),
        "seconds": float(np.mean([m.seconds.total for m in metrics])),
        "curves": {
            name: [_mean(each.get(name) for each in epoch) for epoch in epochs] for name in CURVES
        },
        "against": None,
        "against_best": None,
    }
    if all(m.label_noise for m in metrics):
        last = [to_json(m.label_noise.last) for m in metrics if m.label_noise]
        row["last_epoch"] = {name: _mean(each[name] for each in last) for name in last[0]}
    if all(m.convexity for m in metrics):
        row["convex"] = all(m.convexity.passed for m in metrics if m.convexity)
    return row


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _nearest(rows: Sequence[Row]) -> list[int]:
    """For each row, the last earlier one of those that differ from it in the fewest settings."""

    def distance(one: int, other: int) -> int:
        a, b = rows[one]["settings"], rows[other]["settings"]
        return sum(a.get(key) != b.get(key) for key in a | b)

    return [
        min(reversed(range(row)), key=lambda earlier: distance(row, earlier), default=0)
        for row in range(len(rows))
    ]


def _differences(settings: Sequence[Setting], references: Sequence[int]) -> list[Difference | None]:
    """Each setting against its reference; None for one that is its own."""
    pairs = {i: (settings[i], settings[r]) for i, r in enumerate(references) if i != r}
    p_seeds = [_p_over_seeds(a, b) for a, b in pairs.values()]
    found: list[Difference | None] = [None] * len(settings)
    for (i, (ours, theirs)), p in zip(pairs.items(), significance.adjusted(p_seeds), strict=True):
        difference = float(ours.correct.mean() - theirs.correct.mean())
        p_images = significance.p_over_images(
            ours.correct.mean(0), theirs.correct.mean(0), ours.groups
        )
        found[i] = {
            "row": references[i],
            "difference": difference,
            "p_seeds": p,
            "p_images": p_images,
            "verdict": significance.verdict(difference, p, p_images),
        }
    return found


def _p_over_seeds(ours: Setting, theirs: Setting) -> float | None:
    """A linear probe has no randomness, so no gap between two is the luck of a seed."""
    if all(setting.repeats[0].metrics.head_penalty for setting in (ours, theirs)):
        return float(ours.accuracies[0] == theirs.accuracies[0])
    return significance.p_over_seeds(ours.accuracies, theirs.accuracies)
