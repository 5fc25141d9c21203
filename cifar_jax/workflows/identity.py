"""What makes a run the same run, and the claim on its folder."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from cifar_jax.config import ConfigDict, default_config, flatten, get_config
from cifar_jax.data.dataset import Dataset
from cifar_jax.errors import InputError
from cifar_jax.files import read_json, write_json, writing
from cifar_jax.run import FORMAT_VERSION, Run, check_format

NO_PART = ("name", "train.checkpoint_seconds")  # keys that change no result


@dataclass(frozen=True)
class Identity:
    config: dict[str, Any]  # as in config.json
    inputs: dict[str, str | None]  # a fingerprint of each thing that the config points to

    @classmethod
    def of(
        cls, config: ConfigDict, dataset: Dataset, source: str | None, weights: str | None
    ) -> "Identity":
        inputs = {f"the {name} split": split.fingerprint for name, split in dataset.splits.items()}
        inputs["the class names"] = _digest(dataset.classes)
        return cls(
            as_json(config), inputs | {"the network's code": source, "the initial weights": weights}
        )

    def default_folder(self) -> Path:
        """Keys at their defaults are left out, so a release with new keys finds its old runs."""
        defaults = flatten(as_json(default_config()))
        given = {
            key: value for key, value in _deciding(self.config).items() if value != defaults[key]
        }
        return Path("runs") / f"{self.config['name']}-{_digest([given, self.inputs])[:8]}"

    def differences(self, run: Run) -> list[str]:
        recorded = read_json(run.identity)
        check_format(recorded.get("format_version"), run.identity)
        old, new = _deciding(as_json(get_config(run.config))), _deciding(self.config)
        changed = [
            f"{key} was {old[key]!r} and is now {new[key]!r}" for key in new if old[key] != new[key]
        ]
        names = sorted(recorded["inputs"] | self.inputs)
        return changed or [
            f"{n} changed" for n in names if recorded["inputs"].get(n) != self.inputs.get(n)
        ]


@contextmanager
def claimed(run: Run, identity: Identity) -> Iterator[None]:
    """Hold the folder for this run alone. The system frees the lock however the process ends."""
    visible = (path for path in run.root.glob("*") if not path.name.startswith("."))
    if run.root.is_file() or (not run.identity.exists() and any(visible)):
        raise InputError(f"{run.root} holds other files; give --workdir a new or empty folder")
    lock = filelock.FileLock(run.lock, blocking=False)
    with writing(run.lock):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"another process is training in {run.root}; stop it, or wait for it"
            ) from None
    try:
        if not _has_trained(run):  # so a config that failed at once can be mended in place
            run.data.unlink(missing_ok=True)
            write_json(run.identity, {"format_version": FORMAT_VERSION, "inputs": identity.inputs})
            write_json(run.config, identity.config)
        elif differences := identity.differences(run):
            raise InputError(
                f"{run.root} holds another run: {'; '.join(differences)}. Give a new --workdir"
            )
        yield
    finally:
        lock.release()


def _has_trained(run: Run) -> bool:
    epochs = run.history.read_bytes().count(b"\n") - 1 if run.history.exists() else 0
    return (
        epochs > 0 or run.model.exists() or run.metrics.exists() or any(run.checkpoints.glob("*"))
    )


def as_json(config: ConfigDict) -> dict[str, Any]:
    def named(value: Any) -> str:
        """A class or a function, such as the network itself or its activation."""
        name = getattr(value, "__qualname__", None)
        return f"{value.__module__}:{name}" if name else re.sub(r" at 0x\w+", "", repr(value))

    return json.loads(json.dumps(config.to_dict(), default=named))


def _deciding(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(config).items() if key not in NO_PART}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
