"""The run folder: what is where. docs/run-folder.md describes each file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cifar_jax.errors import InputError
from cifar_jax.files import read_json

FORMAT_VERSION = 2  # Format 1 had no splits.npz, trained_on/, sketches or value range.
SWEEP_FILE = "sweep.json"  # marks a folder of runs as a sweep's, and lists them
SWEEP_RECORDS = (SWEEP_FILE, "comparison.html", "comparison.json")


def check_format(version: object, path: Path) -> None:
    """Raise `InputError` unless this version can read the format that the file says it has."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {version}, and this cifar-jax reads up to {FORMAT_VERSION}; "
            "upgrade cifar-jax"
        )


@dataclass(frozen=True)
class Run:
    """The paths of one run. Nothing inside names the folder, so it can be moved or copied."""

    root: Path

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """An existing run. Raises `InputError` for any other folder, or a newer format."""
        run = cls(Path(folder).expanduser())
        if (run.root / SWEEP_FILE).is_file() and not run.config.is_file():
            raise InputError(f"{folder} is a sweep; `cifar-jax compare` on it names its best run")
        if not run.config.is_file():
            raise InputError(f"{folder} is not a run folder; give the folder that `train` printed")
        if run.identity.exists():
            recorded = read_json(run.identity)
            if not isinstance(recorded, dict) or "format_version" not in recorded:
                raise InputError(
                    f"{folder} is not a run folder: `train` did not write its run.json"
                )
            check_format(recorded["format_version"], run.identity)
        return run

    def require_finished(self) -> None:
        """Raise `InputError` unless the run has its metrics.json, which is written last."""
        if not self.metrics.is_file():
            raise InputError(f"{self.root} has not finished training; run `train` again to resume")

    @property
    def record_names(self) -> set[str]:
        """The files and folders at the top of a run that only the run itself may write."""
        files = (self.config, self.identity, self.environment, self.data, self.history)
        results = (self.metrics, self.predictions, self.report, self.report.with_suffix(".md"))
        folders = (self.source, self.model, self.checkpoints, self.analysis, self.tensorboard)
        return {path.name for path in (*files, *results, *folders, self.splits, self.trained_on)}

    @property
    def config(self) -> Path:
        return self.root / "config.json"

    @property
    def identity(self) -> Path:
        return self.root / "run.json"

    @property
    def source(self) -> Path:
        return self.root / "source"

    @property
    def environment(self) -> Path:
        return self.root / "environment.json"

    @property
    def data(self) -> Path:
        return self.root / "data.json"

    @property
    def splits(self) -> Path:
        return self.root / "splits.npz"

    @property
    def trained_on(self) -> Path:
        return self.root / "trained_on"

    @property
    def history(self) -> Path:
        return self.root / "history.csv"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    @property
    def predictions(self) -> Path:
        return self.root / "predictions.csv"

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def analysis(self) -> Path:
        return self.root / "analysis"

    @property
    def network(self) -> Path:
        return self.analysis / "network.json"

    @property
    def tensorboard(self) -> Path:
        return self.root / "tensorboard"

    @property
    def figures(self) -> Path:
        return self.root / "figures"

    @property
    def report(self) -> Path:
        return self.root / "report.html"


TRIAL_NAME = re.compile(r".*-[0-9a-f]{8}", re.DOTALL)
# What a process leaves in an empty folder if it is killed just after locking it; see lock.py.
LOCK_CONTENTS = {".lock": rb"", ".holder": rb"process \d+ on .*"}


def is_run(folder: Path) -> bool:
    """Whether `train` wrote the folder's run.json."""
    record = _record(Run(folder).identity)
    inputs = record.get("inputs")
    has_classes = isinstance(inputs, dict) and {"classes", "the class names"} & inputs.keys()
    return "format_version" in record and bool(has_classes)


def is_sweep(folder: Path) -> bool:
    """Whether `sweep` wrote the folder's sweep.json."""
    trials = _record(folder / SWEEP_FILE).get("trials")
    return isinstance(trials, dict) and bool(trials) and all(map(TRIAL_NAME.fullmatch, trials))


def require_run_folder(folder: Path) -> None:
    """Raise `InputError` unless the folder is new, empty or a run's."""
    _require_own(folder, is_run(folder))


def require_sweep_folder(folder: Path) -> None:
    """Raise `InputError` unless the folder is new, empty or a sweep's."""
    _require_own(folder, is_sweep(folder))


def _require_own(folder: Path, is_ours: bool) -> None:
    if is_ours:
        return
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --workdir a new or empty folder")
    if others := sorted(path.name for path in folder.glob("*") if _is_in_the_way(path)):
        raise InputError(
            f"{folder} holds other files, such as {others[0]}; give --workdir a new or empty folder"
        )


def _is_in_the_way(path: Path) -> bool:
    """Hidden files such as `.gitkeep` are not, unless the lock would write over them."""
    if (pattern := LOCK_CONTENTS.get(path.name)) is not None:
        return not (path.is_file() and re.fullmatch(pattern, path.read_bytes()))
    return not path.name.startswith(".")


def _record(path: Path) -> dict[str, Any]:
    """The file's JSON object. It is empty if the file is absent or holds anything else."""
    try:
        content = read_json(path)
    except InputError:
        return {}
    return content if isinstance(content, dict) else {}
