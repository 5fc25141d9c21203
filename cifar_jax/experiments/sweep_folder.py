"""A sweep's folder, which holds a run folder for each trial and a file that lists them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.experiments.repeats import differing, setting_of
from cifar_jax.files import read_json, write_json
from cifar_jax.reports.wording import plain
from cifar_jax.runs.folder import SWEEP_FILE, Run, require_sweep_folder
from cifar_jax.runs.identity import Identity


@dataclass(frozen=True)
class SweepFolder:
    """The trials of one sweep, and where their files are."""

    root: Path
    trials: dict[str, dict[str, Any]]  # for each trial's folder name, the settings that vary

    @classmethod
    def create(cls, root: Path, identities: Sequence[Identity]) -> Self:
        """Write the list of trials. Raises InputError if `root` holds anything but a sweep.

        A trial's folder is named after its config, so a larger sweep in the same folder reuses the
        trials that are already there.
        """
        settings = [setting_of(identity) for identity in identities]
        keys = differing(settings)
        trials = {
            identity.folder_name: {key: setting[key] for key in keys if key in setting}
            for identity, setting in zip(identities, settings, strict=True)
        }
        require_sweep_folder(root)
        earlier = cls.read(root).trials if (root / SWEEP_FILE).exists() else {}
        if others := earlier.keys() - trials.keys():
            notice(
                f"earlier trials that are kept in {root}, but left out of its result: {len(others)}"
            )
        write_json(root / SWEEP_FILE, {"trials": trials})
        return cls(root, trials)

    @classmethod
    def read(cls, root: Path) -> Self:
        """Open an existing sweep. Raises InputError if its list of trials cannot be read."""
        try:
            trials = read_json(root / SWEEP_FILE)["trials"].items()
            return cls(root, {Path(name).name: dict(setting) for name, setting in trials})
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{root / SWEEP_FILE} is not a list of trials") from error

    def run(self, name: str) -> Run:
        """Return the run folder of the trial with this name."""
        return Run(self.root / name)

    def failure_file(self, name: str) -> Path:
        """Return the path of the file that says why this trial failed."""
        return self.root / f"{name}.failed.txt"

    def unfinished(self) -> list[str]:
        """Return the names of the trials that have no metrics yet, including the failed ones."""
        return [name for name in self.trials if not self.run(name).metrics.exists()]

    def failures(self) -> dict[str, str]:
        """Return each failed trial's error message, by the trial's name and settings."""
        found = {}
        for name in self.unfinished():
            with suppress(FileNotFoundError):
                title = f"{name} {plain(self.trials[name])}".removesuffix(" {}")
                found[title] = self.failure_file(name).read_text("utf-8").strip()
        return found

    def sound_runs(self) -> list[Run]:
        """Return the runs of the settings for which every trial finished.

        If some seeds of a setting diverged, the mean of the rest would look too good.
        """
        incomplete = [self.trials[name] for name in self.unfinished()]
        return [
            self.run(name) for name, setting in self.trials.items() if setting not in incomplete
        ]
