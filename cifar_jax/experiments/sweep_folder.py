"""A sweep's folder: a run folder for each trial, and a list of them."""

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
    root: Path
    trials: dict[str, dict[str, Any]]  # by folder name, the settings that tell it from others

    @classmethod
    def create(cls, root: Path, identities: Sequence[Identity]) -> Self:
        """A sweep may grow in its folder: trials are found again by their names."""
        settings = [setting_of(identity) for identity in identities]
        keys = differing(settings)
        trials = {
            identity.folder_name: {key: setting[key] for key in keys if key in setting}
            for identity, setting in zip(identities, settings, strict=True)
        }
        require_sweep_folder(root)
        earlier = cls.read(root).trials if (root / SWEEP_FILE).exists() else {}
        if others := earlier.keys() - trials.keys():
            notice(f"earlier trials that stay in {root}, but not in its result: {len(others)}")
        write_json(root / SWEEP_FILE, {"trials": trials})
        return cls(root, trials)

    @classmethod
    def read(cls, root: Path) -> Self:
        try:
            trials = read_json(root / SWEEP_FILE)["trials"].items()
            return cls(root, {Path(name).name: dict(setting) for name, setting in trials})
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{root / SWEEP_FILE} is not a list of trials") from error

    def run(self, name: str) -> Run:
        return Run(self.root / name)

    def failure_file(self, name: str) -> Path:
        return self.root / f"{name}.failed.txt"

    def unfinished(self) -> list[str]:
        return [name for name in self.trials if not self.run(name).metrics.exists()]

    def failures(self) -> dict[str, str]:
        """The cause of each, by the trial's name and settings."""
        found = {}
        for name in self.unfinished():
            with suppress(FileNotFoundError):
                title = f"{name} {plain(self.trials[name])}".removesuffix(" {}")
                found[title] = self.failure_file(name).read_text("utf-8").strip()
        return found

    def sound_runs(self) -> list[Run]:
        """Those of the settings whose every trial finished. The survivors would flatter others."""
        unsound = [self.trials[name] for name in self.unfinished()]
        return [self.run(name) for name, setting in self.trials.items() if setting not in unsound]
