import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import cifar_jax
from cifar_jax.config.checks import assign

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(home / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("CIFAR_JAX_DATA", "nowhere"))
    if not (folder / "cifar-10-batches-bin").is_dir():
        pytest.skip("set CIFAR_JAX_DATA to a folder that holds cifar-10-batches-bin")
    return folder


@pytest.fixture(scope="session")
def configured():
    """configured("cnn", train__epochs=2) is the recipe with train.epochs set."""

    def make(recipe, **changes):
        config = cifar_jax.get_config(recipe)
        for key, value in changes.items():
            assign(config, key.replace("__", "."), str(value) if isinstance(value, Path) else value)
        return config

    return make


@pytest.fixture(scope="session")
def blobs():
    """Noisy images whose class is the row of a bright stripe."""

    def make(count, seed=0, side=8, classes=3):
        rng = np.random.default_rng(seed)
        labels = np.arange(count) % classes
        images = rng.integers(0, 150, (count, side, side, 3), dtype=np.uint8)
        images[np.arange(count), 2 * labels] += 60
        return images, labels

    return make


@pytest.fixture(scope="session")
def blobs_file(blobs, tmp_path_factory):
    path = tmp_path_factory.mktemp("blobs") / "blobs.npz"
    arrays = {}
    for seed, (name, count) in enumerate({"train": 96, "val": 30, "test": 33}.items()):
        arrays[f"x_{name}"], arrays[f"y_{name}"] = blobs(count, seed)
    np.savez(path, **arrays)
    return path


@pytest.fixture(scope="session")
def tiny(configured, blobs_file):
    """A config that trains in a moment."""

    def make(**changes):
        base = {
            "data__source": blobs_file,
            "model__args": {"widths": (8,), "batch_norm": True},
            "optimizer__learning_rate": 0.01,
            "train__epochs": 4,
            "train__batch_size": 16,
        }
        return configured("cnn", **base | changes)

    return make


@pytest.fixture(scope="session")
def tiny_run(tiny, tmp_path_factory):
    """Shared between tests, so they only read it."""
    return cifar_jax.train(tiny(eval__tta="six"), tmp_path_factory.mktemp("tiny") / "run")


@pytest.fixture(scope="session")
def command():
    """Run `cifar-jax` in a process of its own."""

    def run(*arguments, cwd=None, **environment):
        words = [sys.executable, "-m", "cifar_jax", *map(str, arguments)]
        return subprocess.run(
            words, capture_output=True, text=True, cwd=cwd, env=os.environ | environment
        )

    return run
