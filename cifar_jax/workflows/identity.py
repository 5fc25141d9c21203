"""What makes a run the same run, and the claim on its folder."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from cifar_jax.config import ConfigDict, default_config, flatten, get_config
from cifar_jax.config.data_keys import READING_KEYS
from cifar_jax.errors import InputError
from cifar_jax.files import read_json, remove_scratch, write_json
from cifar_jax.locking import held
from cifar_jax.run import FORMAT_VERSION, Run, check_format
from cifar_jax.run.workdir import require_run_folder

if TYPE_CHECKING:  # `compare` reads identities, and never waits for JAX
    from cifar_jax.workflows.setup import Setup

# Keys that say where the data is and how to read it. What is read decides, and not they.
LOCATIONS = tuple(f"data.{key}" for key in ("source", "label_file", *READING_KEYS))
HELPERS = "the network's helper files"  # Format 1 did not record them.
NO_PART = ("name", "train.checkpoint_seconds", "grade.")  # keys that change no result


@dataclass(frozen=True)
class Identity:
    config: dict[str, Any]  # as in config.json
    inputs: dict[str, str | None]  # a fingerprint of each thing that the config points to
    source: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each file for source/

    @classmethod
    def of(cls, config: ConfigDict, setup: "Setup") -> Self:
        splits = setup.dataset.splits
        inputs = {f"the {name} split": split.fingerprint for name, split in splits.items()} | {
            "the class names": digest(setup.dataset.classes),
            "the network's code": setup.network.source_hash,
            "the initial weights": setup.start.digest,
        }
        if config.data.label_file:  # with folds, no one split's fingerprint stands for it
            inputs["the label file"] = setup.dataset.facts["label_file_sha256"]
        if helpers := setup.network.helpers_hash:
            inputs[HELPERS] = helpers
        described = as_json(config)
        described["data"]["balance"] = setup.config.data.balance  # what `auto` came to
        files = setup.network.source_files
        source = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return cls(described, inputs, source)

    @classmethod
    def read(cls, run: Run) -> Self:
        """Keys that are newer than the run have their defaults."""
        recorded = read_json(run.identity)
        check_format(recorded.get("format_version"), run.identity)
        return cls(as_json(get_config(run.config)), recorded["inputs"])

    @property
    def deciding(self) -> dict[str, Any]:
        """The settings that decide the result, by dotted key."""
        return {k: v for k, v in flatten(self.config).items() if not k.startswith(NO_PART)}

    @property
    def digest(self) -> str:
        """Keys at their defaults are left out, so a release with new keys finds its old runs."""
        defaults = flatten(as_json(default_config()))
        given = {key: value for key, value in self.deciding.items() if value != defaults[key]}
        return digest([given, self.inputs])

    @property
    def folder_name(self) -> str:
        return f"{self.config['name']}-{self.digest[:8]}"

    def changes_since(self, earlier: Self) -> list[str]:
        old, new = earlier.deciding, self.deciding
        keys = [key for key in new if old[key] != new[key]]
        names = sorted((earlier.inputs | self.inputs).keys() - ({HELPERS} - earlier.inputs.keys()))
        inputs = [name for name in names if earlier.inputs.get(name) != self.inputs.get(name)]
        if not inputs:  # The same data may have been moved.
            keys = [key for key in keys if key not in LOCATIONS]
        changed = [f"{key} was {old[key]!r} and is now {new[key]!r}" for key in keys]
        return changed or [f"{name} changed" for name in inputs]


@contextmanager
def claimed(run: Run, identity: Identity) -> Iterator[None]:
    """Hold the folder for this run alone."""
    require_run_folder(run.root)
    with held(run.root):
        if not _has_trained(run):  # so a config that failed at once can be mended in place
            _remove_earlier_attempt(run)
            record = {"inputs": identity.inputs, "source": identity.source}
            write_json(run.identity, {"format_version": FORMAT_VERSION, **record})
            write_json(run.config, identity.config)
        elif changes := identity.changes_since(earlier := Identity.read(run)):
            raise InputError(
                f"{run.root} holds another run: {'; '.join(changes)}. Give a new --workdir"
            )
        elif any(earlier.config[part] != identity.config[part] for part in ("data", "grade")):
            write_json(
                run.config, earlier.config | {k: identity.config[k] for k in ("data", "grade")}
            )
        if not run.report.exists():
            remove_scratch(run.root)
        yield


def _remove_earlier_attempt(run: Run) -> None:
    """In source/, only the files that run.json lists go, and only if nobody has edited them."""
    for stale in (run.data, run.splits, *run.trained_on.glob("[0-9].npz")):
        stale.unlink(missing_ok=True)
    written = read_json(run.identity).get("source", {}) if run.identity.exists() else {}
    for file in list(run.source.rglob("*")):
        if recorded := written.get(file.relative_to(run.source).as_posix()):
            with suppress(OSError):
                if hashlib.sha256(file.read_bytes()).hexdigest() == recorded:
                    file.unlink()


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


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
