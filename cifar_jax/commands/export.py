"""`export`: write the model in a scratch folder, check it there, and only then put it in place."""

import functools
import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cifar_jax.errors import InputError
from cifar_jax.exporting.bundle import write_bundle
from cifar_jax.exporting.dense import write_npz, write_torch
from cifar_jax.exporting.onnx_file import script_name, write_onnx
from cifar_jax.exporting.whole_model import (
    Reloaded,
    check_export,
    description_name,
    write_stablehlo,
)
from cifar_jax.files import copy_together, writing
from cifar_jax.inference import exchange
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.runs.folder import Run
from cifar_jax.runs.outputs import require_room

# A single-file format gets this name if `output` is a folder. The other formats are folders.
FILE_NAMES = {"onnx": "model.onnx", "stablehlo": "model.stablehlo", "bundle": "bundle.zip"}
# The packages that a format needs. The pip extra that installs them has the format's name.
EXTRAS = {"onnx": ("onnx", "onnxruntime"), "torch": ("torch",)}


class Exported(NamedTuple):
    """What `export` wrote, and how closely it matched the model.

    Attributes:
        files: The paths of all the files that were written.
        difference: The largest difference between a probability of the export's and the model's
            own, on the made-up images of the check.
    """

    files: list[Path]
    difference: float  # the largest from our own probabilities, in the check


def export(
    run: str | os.PathLike[str],
    format: str,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    with_pictures: bool = False,
    network: str | type | None = None,
) -> Exported:
    """Write a trained model in a format that other programs can run, or as a bundle to share.

    The export is read back and compared with the model before it is put in place. After an error,
    nothing is written.

    Args:
        run: A run folder. Except for a bundle, anything that `load` opens will do.
        format: `onnx`, `stablehlo`, `bundle`, or for a dense network `npz` or `torch`.
        output: The file to write, or a folder to write it in. `npz` and `torch` write a folder.
        overwrite: Whether files that exist may be replaced.
        with_pictures: Whether a bundle's report keeps your own pictures.
        network: Your own network again, in the rare case that `load` asks for it.

    Returns:
        An `Exported` with the files.

    Raises:
        InputError: If the format does not suit the network or needs a package that is missing,
            or if a file exists and `overwrite` is not set.
        CifarJaxError: If the export does not give the model's own probabilities.

    Example:
        >>> exported = cifar_jax.export("runs/digits", "stablehlo", "digits.stablehlo")
        >>> [file.name for file in exported.files]
        ['digits.stablehlo', 'digits.stablehlo.json']
    """
    source = Run(Path(run).expanduser())
    writers: dict[str, Callable[[Classifier, Path], Reloaded]] = {
        "onnx": write_onnx,
        "stablehlo": write_stablehlo,
        "npz": write_npz,
        "torch": write_torch,
        "bundle": functools.partial(write_bundle, run=source, with_pictures=with_pictures),
    }
    if format not in writers:
        raise InputError(f"there is no format '{format}'; give one of {', '.join(writers)}")
    if with_pictures and format != "bundle":
        raise InputError("only a bundle can hold pictures; leave out --with-pictures")
    _require_extra(format)
    folder, name = _folder_and_name(os.fspath(output), format)
    targets = [folder / file for file in sorted(_files_of(format, name))]
    _require_room(targets, overwrite)
    classifier = load(source, network)

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        with writing(scratch / name):
            reloaded = writers[format](classifier, scratch / name)
        difference = check_export(classifier, reloaded)
        _require_room(targets, overwrite)  # again, since the work took a while
        copy_together([scratch / target.name for target in targets], targets)
    return Exported(targets, difference)


def _files_of(format: str, name: str) -> list[str]:
    arrays = [exchange.CONFIG, exchange.PREPROCESSING, exchange.WEIGHTS]
    return {
        "onnx": [name, script_name(name)],
        "stablehlo": [name, description_name(name)],
        "npz": arrays,
        "torch": [*arrays, exchange.STATE_DICT],
        "bundle": [name],
    }[format]


def _require_room(targets: list[Path], overwrite: bool) -> None:
    require_room(targets, overwrite)
    weights, stale = (targets[0].with_name(n) for n in (exchange.WEIGHTS, exchange.STATE_DICT))
    if weights in targets and weights.exists() and stale.exists() and stale not in targets:
        raise InputError(f"{stale} would no longer match; use --format=torch, or another --output")


def _folder_and_name(output: str, format: str) -> tuple[Path, str]:
    """Split `output` into a folder and a file's name, which is empty for `npz` and `torch`."""
    if not output:
        raise InputError("--output is empty; give a path")
    path = Path(output).expanduser()
    if format not in FILE_NAMES or path.is_dir() or output.endswith(("/", os.sep)):
        return path, FILE_NAMES.get(format, "")
    return path.parent, path.name


def _require_extra(format: str) -> None:
    for package in EXTRAS.get(format, ()):
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise InputError(
                f"--format={format} needs the `{format}` extra ({error}); "
                f"run: pip install 'cifar-jax[{format}]'"
            ) from error
