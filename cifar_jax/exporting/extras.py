"""The packages that only some formats need."""

import importlib

from cifar_jax.errors import InputError

EXTRAS = {"onnx": ("onnx", "onnxruntime"), "torch": ("torch",)}  # each is named for its format


def require_extra(format: str) -> None:
    for package in EXTRAS.get(format, ()):
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise InputError(
                f"--format={format} needs the `{format}` extra ({error}); "
                f"run: pip install 'cifar-jax[{format}]'"
            ) from error
