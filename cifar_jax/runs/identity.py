"""What makes a run the same run, and the claim on its folder."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from cifar_jax.config import ConfigDict, default_config, flatten, get_config
from cifar_jax.config.schema import READING_KEYS
from cifar_jax.errors import InputError
from cifar_jax.files import read_json, remove_scratch, write_json
from cifar_jax.runs.folder import FORMAT_VERSION, Run, check_format, require_run_folder
from cifar_jax.runs.lock import held

# Keys that say where the data is and how to read it. What is read decides, and not they.
LOCATIONS = tuple(f"data.{key}" for key in ("source", "label_file", *READING_KEYS))
NO_EFFECT = ("name", "train.checkpoint_seconds", "grade.")  # keys that change no result


@dataclass(frozen=True)
class Fingerprints:
    """A hash of each thing that a config only points to. None stands for a thing that is absent."""

    train: str | None = None
    validation: str | None = None
    test: str | None = None
    classes: str | None = None
    code: str | None = None  # of a user's own network
    helpers: str | None = None  # of the other files that this code imports
    initial_weights: str | None = None
    label_file: str | None = None  # With folds, no one split's fingerprint stands for it.
    loss: str | None = None  # of the code of a loss other than the cross-entropy

    @classmethod
    def from_json(cls, record: Mapping[str, str | None]) -> Self:
        """From run.json's `inputs`. Format 1 stored each under its description."""
        return cls(
            **{name: record.get(name, record.get(words)) for name, words in DESCRIPTIONS.items()}
        )


# What messages call each of them. These words are hashed into a run folder's default name too, so
# changing one would make `train` start afresh beside its earlier runs.
DESCRIPTIONS = {
    "train": "the train split",
    "validation": "the validation split",
    "test": "the test split",
    "classes": "the class names",
    "code": "the network's code",
    "helpers": "the network's helper files",
    "initial_weights": "the initial weights",
    "label_file": "the label file",
    "loss": "the loss's code",
}


@dataclass(frozen=True)
class Identity:
    """A run's settings, data and own code. `train` resumes a folder only if these are the same."""

    config: dict[str, Any]  # as in config.json
    inputs: Fingerprints
    source: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each file for source/

    @classmethod
    def of(
        cls, requested: ConfigDict, balance: str, inputs: Fingerprints, files: Mapping[str, bytes]
    ) -> Self:
        """`balance` is what `data.balance` came to, and `files` are those of a user's network."""
        described = as_json(requested)
        described["data"]["balance"] = balance
        source = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return cls(described, inputs, source)

    @classmethod
    def read(cls, run: Run) -> Self:
        """A stored run's identity. Config keys that are newer than the run have their defaults."""
        recorded = read_json(run.identity)
        check_format(recorded.get("format_version"), run.identity)
        return cls(as_json(get_config(run.config)), Fingerprints.from_json(recorded["inputs"]))

    @property
    def deciding(self) -> dict[str, Any]:
        """The settings that decide the result, by dotted key."""
        return {k: v for k, v in flatten(self.config).items() if not k.startswith(NO_EFFECT)}

    @property
    def digest(self) -> str:
        """Keys at their defaults are left out, so a release with new keys finds its old runs."""
        defaults = flatten(as_json(default_config()))
        given = {key: value for key, value in self.deciding.items() if value != defaults[key]}
        inputs = {
            DESCRIPTIONS[name]: value
            for name, value in asdict(self.inputs).items()
            if value or name in ("code", "initial_weights")
        }
        return digest([given, inputs])

    @property
    def folder_name(self) -> str:
        """The run's default folder under runs/, and its name in a sweep."""
        return f"{self.config['name']}-{self.digest[:8]}"

    def changes_since(self, earlier: Self) -> list[str]:
        """What makes this another run than `earlier`, in words. Empty if it is the same run."""
        old, new = earlier.deciding, self.deciding
        keys = [key for key in new if old[key] != new[key]]
        before, now = asdict(earlier.inputs), asdict(self.inputs)
        before["helpers"] = before["helpers"] or now["helpers"]  # Format 1 did not record them.
        inputs = sorted(DESCRIPTIONS[name] for name in now if before[name] != now[name])
        if not inputs:  # The same data may have been moved.
            keys = [key for key in keys if key not in LOCATIONS]
        changed = [f"{key} was {old[key]!r} and is now {new[key]!r}" for key in keys]
        return changed or [f"{name} changed" for name in inputs]


@contextmanager
def claimed(run: Run, identity: Identity) -> Iterator[None]:
    """Lock the folder, and record the identity. Raises `InputError` if it holds another run."""
    require_run_folder(run.root)
    with held(run.root):
        if not _has_trained(run):  # so a config that failed at once can be mended in place
            _remove_earlier_attempt(run)
            record = {"inputs": asdict(identity.inputs), "source": identity.source}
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
    """The config as config.json holds it, with each class or function replaced by its name."""

    def named(value: Any) -> str:
        """A class or a function, such as the network itself or its activation."""
        name = getattr(value, "__qualname__", None)
        return f"{value.__module__}:{name}" if name else re.sub(r" at 0x\w+", "", repr(value))

    return json.loads(json.dumps(config.to_dict(), default=named))


def digest(content: Any) -> str:
    """A short hash of JSON content, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
