"""`train`: load, claim the run folder, fit, test once, report."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cifar_jax.config import ConfigDict, DataConfig, checked
from cifar_jax.console import notice
from cifar_jax.devices import hosts
from cifar_jax.errors import InputError
from cifar_jax.evaluation.held_out import dataset_of_format_1
from cifar_jax.experiments.trial import run_trial
from cifar_jax.reports.html import framed
from cifar_jax.runs.folder import Run, require_run_folder
from cifar_jax.training.setup import TrialCache, set_up


@dataclass(frozen=True)
class Result:
    """A finished run. It can stand wherever its folder's path can, and a notebook shows it."""

    workdir: Path
    metrics: dict[str, Any]  # as in metrics.json

    def __fspath__(self) -> str:
        return str(self.workdir)

    def _repr_html_(self) -> str:
        return framed(Run(self.workdir).report.read_text("utf-8"))


def train(config: ConfigDict, workdir: str | os.PathLike[str] | None = None) -> Result:
    """Train a model, score it, and write a report.

    Called again with the same config, it resumes an unfinished run, and leaves a finished one be.

    Args:
        config: The settings, from `get_config`.
        workdir: The run's folder. By default it is under `runs/`, named after the config.

    Returns:
        A `Result` with the folder and the metrics.

    Raises:
        InputError: If the config or the data is at fault, or the folder holds another run.
        CifarJaxError: If training diverges or runs out of memory.

    Example:
        >>> config = cifar_jax.get_config("quickstart")
        >>> config.train.epochs = 2
        >>> cifar_jax.train(config, "runs/short").metrics["epochs"]
        2
    """
    started, cache = time.perf_counter(), TrialCache()
    given = Run(Path(workdir).expanduser()) if workdir else None
    with hosts.as_one():
        with hosts.failing_together():
            config = checked(config)
            if given and hosts.is_leader():
                require_run_folder(given.root)
            stored = dataset_of_format_1(given, DataConfig.of(config.data)) if given else None
            setup = set_up(config, cache, stored)
        ours = [setup.identity.digest, setup.config.augment.flip]
        if any(theirs != ours for theirs in hosts.exchange(ours)):
            raise InputError("the hosts differ in config, data or code; give them all the same")
        run = given or Run(Path("runs", setup.identity.folder_name))
        notice(f"run folder: {run.root}")
        return Result(run.root, run_trial(setup, run, cache, started))
