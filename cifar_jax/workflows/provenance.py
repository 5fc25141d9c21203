"""data.json and environment.json: what a run was trained on, and with."""

import platform
import subprocess
from importlib import metadata
from typing import Any

import jax
import numpy as np

from cifar_jax.config import ConfigDict
from cifar_jax.data.dataset import Dataset
from cifar_jax.devices import hardware
from cifar_jax.training.engine import precision_settings

PACKAGES = ("cifar-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


def describe_data(config: ConfigDict, dataset: Dataset) -> dict[str, Any]:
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


def describe_environment(config: ConfigDict) -> dict[str, Any]:
    precision = precision_settings(config.train.precision)["precision"]
    commit = _git("rev-parse", "HEAD")
    return {
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in PACKAGES},
        "system": f"{platform.system()} {platform.machine()}",
        "platform": jax.default_backend(),
        "device_count": jax.device_count(),
        "device_kind": hardware.device_kind(),
        "threads": hardware.cores(),
        "precision": "bfloat16" if precision == "auto" else precision,
        "git_commit": commit,
        "git_dirty": commit and bool(_git("status", "--porcelain", "--untracked-files=no")),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # run from a checkout
        return None


def _git(*arguments: str) -> str | None:
    """Of the working directory. Its settings could name a file monitor to run: not here."""
    command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
