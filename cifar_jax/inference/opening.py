"""Find the model in whatever a user points to: a run, a `model` folder, a bundle or an export."""

import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.inference import exchange
from cifar_jax.inference.saved_model import DamagedModel, SavedModel
from cifar_jax.runs.folder import Run, is_run

if TYPE_CHECKING:  # `predict` needs none of the code that finds copies, and does not wait for it.
    from cifar_jax.data.splits.seen import TrainedOn


def find_model(path: Path) -> SavedModel:
    """The model at `path`. An unfinished one comes with a notice.

    If there is no whole model, `InputError` says how to get one.
    """
    model = _find(path)
    if model.unfinished:
        notice(f"{path} is {model.unfinished}")
    return model


def _find(path: Path) -> SavedModel:
    root = as_folder(path)
    for folder in (Run(root).model, root):
        if (folder / "model.json").is_file():
            try:
                return SavedModel.load(folder)
            except DamagedModel as error:
                raise DamagedModel(f"{error}; {_remedy(Run(folder.parent))}") from error
    if exchange.is_in(root):
        return exchange.read(root)
    if path.is_file():
        raise InputError(f"{path} holds no model; give a zip from `export --format=bundle`")
    run = Run.open(root)
    if run.metrics.exists() or any(run.checkpoints.glob("[0-9]*")):
        raise InputError(f"{root} has no model; {_remedy(run)}")
    raise InputError(f"{root} has no model yet; let `train` save an epoch, or run it again")


def as_folder(path: Path) -> Path:
    """A bundle stands for its files, unpacked in the cache within the limits for any archive."""
    if not path.is_file():
        return path
    from cifar_jax.data.sources.archives import is_archive, unpacked

    if not (is_archive(path) or zipfile.is_zipfile(path)):
        raise InputError(f"{path} is not a run folder or a bundle; give one of those")
    folder = unpacked(path)
    tops = [top for top in folder.iterdir() if not top.name.startswith(".")]
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder  # zipped again by hand


def refuse_runs(pictures: Sequence[str]) -> None:
    """Raise `InputError` if a path is a run, as when a shell pattern has matched two runs."""
    if runs := [path for path in pictures if Path(path).is_dir() and is_run(Path(path))]:
        raise InputError(f"{runs[0]} is a run, not a folder of pictures; name only one run")


def trained_on_of(model: SavedModel, folder: Path) -> "TrainedOn":
    """All that is known of what the model in `folder`, a run or its `model/`, has trained on."""
    from cifar_jax.data.splits.records import read_evidence
    from cifar_jax.data.splits.seen import TrainedOn
    from cifar_jax.data.splits.sketches import CODES

    run = Run(folder.parent if (folder / "model.json").is_file() else folder)
    chain = read_evidence(run.trained_on) if run.identity.is_file() else ()
    own = tuple(each for each in chain if np.isin(each.hashes, model.trained_on).all())
    return TrainedOn(model.trained_on, model.sketches.reshape(-1, 1 + CODES), own)


def _remedy(run: Run) -> str:
    """How to get back the model of what may be a run."""
    if not any(run.checkpoints.glob("[0-9]*")):
        return "copy it again, or train in a new --workdir"
    words = ["cifar-jax", "train", f"--config={run.config}", f"--workdir={run.root}"]
    return f"`{shlex.join(words)}` makes it from the checkpoints"
