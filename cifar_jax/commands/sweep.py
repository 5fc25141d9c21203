"""`sweep`: train many configs in one process, choose on validation, and test the winner."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cifar_jax.commands.compare import compare
from cifar_jax.commands.evaluate import evaluate
from cifar_jax.config import ConfigDict, checked
from cifar_jax.config.schema import KEYS
from cifar_jax.console import notice, without_repeats
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.experiments.space import Space
from cifar_jax.experiments.sweep_folder import SweepFolder
from cifar_jax.experiments.trial import run_trial
from cifar_jax.files import read_json, write_json, write_text
from cifar_jax.reports.build import build_report
from cifar_jax.reports.comparison import Comparison
from cifar_jax.reports.facts import read_metrics
from cifar_jax.reports.html import to_html
from cifar_jax.runs.folder import Run, require_sweep_folder
from cifar_jax.runs.identity import Identity, digest
from cifar_jax.runs.lock import Busy
from cifar_jax.training.setup import TrialCache, set_up


class Trial(NamedTuple):
    """One run that the sweep plans to train."""

    config: ConfigDict
    identity: Identity


def sweep(
    config: ConfigDict,
    workdir: str | os.PathLike[str] | None = None,
    *,
    test: str | None = None,
    shard: tuple[int, int] = (0, 1),
    **space: Any,
) -> Comparison | None:
    """Train many variations of a config, choose the best on validation, and test it.

    Called again with the same folder, it trains only the trials that are missing.

    Args:
        config: The settings that every trial starts from.
        workdir: The sweep's folder. By default it is under `runs/`.
        test: Which runs are scored on the test split: `winner`, `all` or `none`. By default it is
            the winner, unless `eval.test` is off.
        shard: `(i, n)` trains only every n-th trial, from the i-th, so that n machines can share.
        **space: What to vary. `grid` and `random` map dotted keys to their values, `steps` and
            `variants` map names to changes, and `draws`, `seeds` and `folds` are counts.

    Returns:
        A `Comparison` of the settings, or None if other shards still have trials to finish.

    Raises:
        InputError: If a trial's config or the data is at fault. Nothing is trained then.
        CifarJaxError: If every setting has a trial that failed.

    Example:
        >>> config = cifar_jax.get_config("quickstart")
        >>> config.train.epochs = 1
        >>> result = cifar_jax.sweep(config, "runs/seeds", seeds=2, test="none")
        >>> result.rows[0]["seeds"]
        [0, 1]
    """
    config, search, cache = checked(config), Space(**space), TrialCache()
    test = test or ("winner" if config.eval.test else "none")
    if test not in ("winner", "all", "none"):
        raise InputError(f"test is {test!r}; it must be winner, all or none")
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"there is no shard {shard[0]}/{shard[1]}; I/N needs I from 0 to N - 1")
    if workdir:
        require_sweep_folder(Path(workdir).expanduser())
    with without_repeats():
        trials = _plan_trials(search.configs(config), cache)
        identities = [trial.identity for trial in trials]
        name = f"{config.name}-sweep-{digest([each.folder_name for each in identities])[:8]}"
        folder = SweepFolder.create(Path(workdir or f"runs/{name}").expanduser(), identities)
        notice(f"sweep folder: {folder.root}")
        unfinished = set(folder.unfinished())
        own = [(n, t) for n, t in enumerate(trials, 1) if t.identity.folder_name in unfinished]
        own = [(number, trial) for number, trial in own if (number - 1) % shard[1] == shard[0]]
        for number, trial in own:
            notice(f"trial {number} of {len(trials)}: {trial.identity.folder_name}")
            _attempt(trial, folder, cache)
        # To a shard that had nothing to do, a failure may be one that another is about to retry.
        if left := len(folder.unfinished()) - (len(folder.failures()) if own else 0):
            notice(f"trials left to other shards: {left}; the last to finish chooses the winner")
            return None
        return _choose_and_test(
            folder, test, "nearest" if search.steps or search.variants else "best"
        )


def _plan_trials(configs: Sequence[ConfigDict], cache: TrialCache) -> list[Trial]:
    """A trial for each distinct config. Every config is checked here, before any training."""
    trials: dict[str, Trial] = {}
    scored_on: dict[int, Any] = {}
    for config in configs:
        config.eval.test = False
        if not config.data.val_fraction and not config.data.folds:
            config.data.val_fraction = KEYS["data.val_fraction"].default
            notice(f"a sweep needs validation, so data.val_fraction is {config.data.val_fraction}")
        setup = set_up(config, cache)
        splits, is_probe = setup.dataset.splits, setup.config.train.is_probe
        if "validation" not in splits and not is_probe:  # A probe is cross-validated instead.
            raise InputError(f"{config.data.source} is too small to cut a validation split from")
        images = splits.get("validation", splits["train"]).fingerprint, setup.dataset.classes
        if scored_on.setdefault(config.data.fold, images) != images:
            raise InputError(
                "these trials would be scored on different validation images, so they cannot be "
                "ranked; keep the data and its splits the same, or use --folds"
                + "; groups can differ by backbone, unless data.group_by_features=false"
                * config.data.group_by_features
            )
        trial = Trial(config, setup.identity)
        if (first := trials.setdefault(trial.identity.digest, trial)) is not trial:
            notice(f"a trial of {config.name} repeats one of {first.config.name}, and is dropped")
    return list(trials.values())


def _attempt(trial: Trial, folder: SweepFolder, cache: TrialCache) -> None:
    """Train one trial. If it fails, the cause is recorded and the sweep goes on."""
    started, name = time.perf_counter(), trial.identity.folder_name
    setup = set_up(trial.config, cache)
    if changes := setup.identity.changes_since(trial.identity):
        raise InputError(f"{'; '.join(changes)} while the sweep ran; undo that, or start anew")
    folder.failure_file(name).unlink(missing_ok=True)
    try:
        run_trial(setup, folder.run(name), cache, started, report=False)
    except Busy as error:
        notice(str(error))
    except Exception as error:  # a user's network can raise anything
        cause = str(error) if isinstance(error, CifarJaxError) else repr(error)
        notice(f"{name} failed: {cause}")
        write_text(folder.failure_file(name), cause + "\n")


def _choose_and_test(folder: SweepFolder, test: str, against: str) -> Comparison:
    """Compare the finished trials, test those that `test` names, and write the comparison."""
    if not (runs := folder.sound_runs()):
        cause = min(folder.failures().values())
        raise CifarJaxError(f"every setting had a trial fail; one said: {cause}")
    comparison = replace(compare(folder.root, against=against), folder=folder.root)
    winners = [Run(Path(run)) for run in comparison.rows[comparison.best]["runs"]]
    wanted = {"winner": winners, "all": runs, "none": []}[test]
    tested = [run.root for run in wanted if "test" in read_json(run.data)["splits"]]
    for root in tested:
        if read_metrics(Run(root)).test is None:
            evaluate(root, split="test")
    for run in winners:
        if not run.report.exists():
            build_report(run)
    by_run = {row["runs"][0]: row for row in (compare(tested, "test").rows if tested else ())}
    for row in comparison.rows:
        if scores := by_run.get(row["runs"][0]):
            row["test"] = {
                "accuracy": scores["accuracy"],
                "accuracy_ci95": scores["accuracy_ci95"],
                "images_ci95": scores["images_ci95"],
                "accuracies": scores["accuracies"],
            }
    write_text(folder.root / "comparison.html", to_html(comparison.document()))
    write_json(folder.root / "comparison.json", comparison.as_json())
    return comparison
