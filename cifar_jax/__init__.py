"""Train small image classifiers with JAX.

config = cifar_jax.get_config("quickstart")
run = cifar_jax.train(config, "runs/digits")
cifar_jax.load("runs/digits").predict(["seven.png"])
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cifar_jax.config import get_config
    from cifar_jax.errors import CifarJaxError, InputError
    from cifar_jax.inference.classifier import load
    from cifar_jax.workflows.evaluate import evaluate
    from cifar_jax.workflows.summary import summary
    from cifar_jax.workflows.train import train

__all__ = ["CifarJaxError", "InputError", "evaluate", "get_config", "load", "summary", "train"]

# Imported on first use, so that `import cifar_jax` and `--help` are instant.
_HOMES = {
    "CifarJaxError": "errors",
    "InputError": "errors",
    "evaluate": "workflows.evaluate",
    "get_config": "config",
    "load": "inference.classifier",
    "summary": "workflows.summary",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cifar_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"cifar_jax.{_HOMES[name]}"), name)
