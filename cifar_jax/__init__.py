"""Train small image classifiers with JAX.

Example:
    >>> config = cifar_jax.get_config("quickstart")
    >>> run = cifar_jax.train(config, "runs/digits")
    >>> cifar_jax.load(run).predict("seven.png")[0].label
    '7'
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cifar_jax.commands.audit import audit
    from cifar_jax.commands.compare import compare
    from cifar_jax.commands.evaluate import evaluate
    from cifar_jax.commands.export import export
    from cifar_jax.commands.grade import grade
    from cifar_jax.commands.inspect import inspect
    from cifar_jax.commands.summary import summary
    from cifar_jax.commands.sweep import sweep
    from cifar_jax.commands.train import train
    from cifar_jax.config import get_config
    from cifar_jax.errors import CifarJaxError, InputError
    from cifar_jax.inference.classifier import load

__all__ = [
    "CifarJaxError",
    "InputError",
    "audit",
    "compare",
    "evaluate",
    "export",
    "get_config",
    "grade",
    "inspect",
    "load",
    "summary",
    "sweep",
    "train",
]

# Each name is imported on first use, so that `import cifar_jax` and `--help` are instant.
# A name that is not listed here is in `commands/NAME.py`.
_MODULES = dict.fromkeys(("CifarJaxError", "InputError"), "errors") | {
    "get_config": "config",
    "load": "inference.classifier",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cifar_jax' has no attribute '{name}'")
    from cifar_jax.interrupts import postponing_ctrl_c

    module = _MODULES.get(name, f"commands.{name}")
    with postponing_ctrl_c():
        return getattr(importlib.import_module(f"cifar_jax.{module}"), name)
