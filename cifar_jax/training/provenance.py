"""data.json, environment.json and source/: what a run was trained on, and with."""

import functools
import platform
import subprocess
from dataclasses import asdict
from importlib import metadata
from typing import Any

import jax
import numpy as np

from cifar_jax.config import Config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset
from cifar_jax.data.splits.records import members_of, save_evidence, save_members
from cifar_jax.data.splits.seen import TrainedOn
from cifar_jax.devices import hardware
from cifar_jax.files import read_json, write_bytes, write_json
from cifar_jax.runs.folder import Run
from cifar_jax.training.setup import Setup

PACKAGES = ("cifar-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
# What decides how sums are rounded, and so the bits of a result.
ROUNDING = ("platform", "device_kind", "device_count", "host_count", "threads", "precision")


def record_provenance(setup: Setup, trained_on: TrainedOn, run: Run) -> None:
    """Print the device, and record the data, the network's source and the environment."""
    now = describe_environment(setup.config)
    if setup.start.origin:
        now["pretrained"] = asdict(setup.start.origin)
    notice(_device_in_words(now))
    write_json(run.data, describe_data(setup.config, setup.dataset))
    save_members(run.splits, members_of(setup.dataset))
    save_evidence(run.trained_on, trained_on.evidence)
    for name, content in setup.network.source.files.items():
        write_bytes(run.source / name, content)
    if missing := setup.network.source.missing:
        notice(
            f"the run's copy of the network's code, in source/, lacks {'; '.join(missing)}. The "
            "saved model works without that, but training it further does not"
        )
    if run.environment.exists() and any(run.checkpoints.glob("[0-9]*")):
        before = read_json(run.environment)
        old, new = _rounding(before), _rounding(now)
        changes = [
            f"{key} was {old[key]} and is now {new[key]}" for key in old if old[key] != new[key]
        ]
        if changes:
            notice(
                f"{'; '.join(changes)}: the run resumes, but will not end with the same bits as "
                "an unbroken one"
            )
        if changes := before.get("changes_on_resume", []) + changes:
            now["changes_on_resume"] = changes
    write_json(run.environment, now)


def _device_in_words(environment: dict[str, Any]) -> str:
    count, hosts, cores = (environment[key] for key in ("device_count", "host_count", "threads"))
    kind = f"{environment['platform'].upper()} ({environment['device_kind']})"
    parts = [f"{count} x {kind}" if count > 1 else kind]
    if environment["platform"] == "cpu":
        parts.append(f"{cores} core{'s' * (cores > 1)}")
    if hosts > 1:
        parts.append(f"on {hosts} hosts")
    mixed = environment["precision"] == "bfloat16"
    parts.append("mixed precision (bfloat16)" if mixed else "full precision (float32)")
    return f"device: {', '.join(parts)}"


def _rounding(environment: dict[str, Any]) -> dict[str, Any]:
    facts = {key: environment[key] for key in ROUNDING if key in environment}
    return facts | {name: environment["versions"][name] for name in ("cifar-jax", "jaxlib")}


def describe_data(config: Config, dataset: Dataset) -> dict[str, Any]:
    """What data.json holds."""
    splits = {
        name: {
            "count": len(split),
            "fingerprint": split.fingerprint,
            "per_class": np.bincount(split.labels, minlength=len(dataset.classes)).tolist(),
        }
        for name, split in dataset.splits.items()
    }
    preprocessing = {
        "image_shape": dataset.image_shape,
        "resize": dataset.resize,
        "normalize": config.data.normalize,
    }
    return {"classes": dataset.classes, **preprocessing, "splits": splits, **dataset.facts}


def describe_environment(config: Config) -> dict[str, Any]:
    """What environment.json holds."""
    precision = config.train.precision
    commit = _git("rev-parse", "HEAD")
    return {
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in PACKAGES},
        "system": f"{platform.system()} {platform.machine()}",
        "platform": jax.default_backend(),
        "device_count": jax.device_count(),
        "host_count": jax.process_count(),
        "device_kind": hardware.device_kind(),
        "threads": hardware.cores(),
        "precision": "bfloat16" if precision == "auto" else precision,
        "git_commit": commit,
        "git_dirty": commit and bool(_git("status", "--porcelain", "--untracked-files=no")),
    }


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # run from a checkout
        return None


def _git(*arguments: str) -> str | None:
    """Ask git about the working directory. A repository's settings can name a program to run as
    its file monitor, so that is turned off.
    """
    command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
