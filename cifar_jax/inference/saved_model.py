"""The `model/` folder: everything that `predict` needs. It holds no pickle and no Python."""

import hashlib
import io
import json
import re
import shlex
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from cifar_jax.console import notice
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.images.depth import ValueRange
from cifar_jax.errors import InputError
from cifar_jax.files import read_json, write_bytes, write_json, writing
from cifar_jax.run import FORMAT_VERSION, Run, check_format

WEIGHTS, TRAINED_ON, SKETCHES = "weights.safetensors", "trained_on.npy", "sketches.npy"
WEIGHTS_NAMES = re.compile(r"weights(-epoch-\d+)?\.safetensors")


class DamagedModel(InputError):
    """A file of the model is missing, or is not the one that was saved."""


@dataclass(frozen=True)
class Unfinished:
    """Marks the best model so far of a run that is still training, or was stopped."""

    best_epoch: int
    planned_epochs: int

    def __str__(self) -> str:
        return (
            f"unfinished: this is the best model so far, from epoch {self.best_epoch} of "
            f"{self.planned_epochs}"
        )


@dataclass(frozen=True, eq=False)
class SavedModel:
    classes: tuple[str, ...]
    image_shape: tuple[int, int, int]
    resize: str
    network: dict[str, Any]  # `name`, `args`, `dropout`, `flops` and `has_feature_map`
    views: str
    temperature: float
    weights: dict[str, np.ndarray]
    trained_on: np.ndarray  # the content hashes of every image that these weights have seen
    stablehlo: dict[str, bytes]  # the forward pass of a user's own network; else empty
    unfinished: Unfinished | None = None
    value_range: ValueRange = None
    # By which it recognises copies of the images that it has seen; see data/splits/sketches.py.
    sketches: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint64))

    @property
    def image_format(self) -> ImageFormat:
        """How a picture is brought to this model's input."""
        return ImageFormat(self.image_shape, self.resize, self.value_range)

    @property
    def unfinished_mark(self) -> dict[str, Any]:
        """The `unfinished` field for any result of this model. A finished model adds none."""
        return {"unfinished": asdict(self.unfinished)} if self.unfinished else {}

    @property
    def description(self) -> dict[str, Any]:
        """What a program elsewhere must know besides the weights."""
        names = ("classes", "image_shape", "resize", "views", "temperature")
        deep = {"value_range": self.value_range} if self.value_range else {}
        return {name: getattr(self, name) for name in names} | deep | self.unfinished_mark

    @property
    def computation(self) -> object:
        """All that decides the forward pass, but for the weights' values."""
        shapes = sorted((path, w.shape, str(w.dtype)) for path, w in self.weights.items())
        return (
            json.dumps(self.network, sort_keys=True),
            shapes,
            [_digest(content) for content in self.stablehlo.values()],
        )

    def save(self, folder: Path) -> None:
        """Write the folder. A reader, or a kill, meets the earlier model or this one, never a mix.

        For that, each epoch's weights have a name of their own, and model.json changes over last.
        """
        epoch = self.unfinished and self.unfinished.best_epoch
        weights_name = f"weights-epoch-{epoch}.safetensors" if epoch else WEIGHTS
        weights = {path: np.asarray(value, order="C") for path, value in self.weights.items()}
        files = {
            weights_name: safetensors.numpy.save(weights),
            TRAINED_ON: _as_npy(self.trained_on),
        }
        files[SKETCHES] = _as_npy(self.sketches)
        files |= {f"{name}.stablehlo": content for name, content in self.stablehlo.items()}
        for name, content in files.items():
            write_bytes(folder / name, content)
        described = self.description | {"network": self.network}
        digests = {name: _digest(content) for name, content in files.items()}
        write_json(
            folder / "model.json",
            {"format_version": FORMAT_VERSION, **described, "sha256": digests},
        )
        with writing(folder / weights_name):
            for file in list(folder.iterdir()):
                if WEIGHTS_NAMES.fullmatch(file.name) and file.name != weights_name:
                    file.unlink()

    @classmethod
    def find(cls, path: Path) -> "SavedModel":
        """The model of a run, a `model` folder, a bundle or a folder of exchange files.

        An unfinished one comes with a notice. If there is no whole model, `InputError` says how to
        get one.
        """
        model = cls._find(path)
        if model.unfinished:
            notice(f"{path} is {model.unfinished}")
        return model

    @classmethod
    def _find(cls, path: Path) -> "SavedModel":
        root = as_folder(path)
        for folder in (Run(root).model, root):
            if (folder / "model.json").is_file():
                try:
                    return cls.load(folder)
                except DamagedModel as error:
                    raise DamagedModel(f"{error}; {_remedy(Run(folder.parent))}") from error

        from cifar_jax.inference import exchange  # which builds on this module

        if exchange.is_in(root):
            return exchange.read(root)
        if path.is_file():
            raise InputError(f"{path} holds no model; give a zip from `export --format=bundle`")
        run = Run.open(root)
        if run.metrics.exists() or any(run.checkpoints.glob("[0-9]*")):
            raise InputError(f"{root} has no model; {_remedy(run)}")
        raise InputError(f"{root} has no model yet; let `train` save an epoch, or run it again")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a `model` folder. Raises `DamagedModel` unless it is whole."""
        described = _described(folder)
        while True:
            try:
                return cls._from_files(folder, described)
            except DamagedModel:
                before, described = described, _described(folder)
                if described == before:  # otherwise training has just saved a better epoch
                    raise

    @classmethod
    def _from_files(cls, folder: Path, described: Any) -> Self:
        try:
            check_format(described["format_version"], folder / "model.json")
            files = {
                name: _read(folder, name, digest) for name, digest in described["sha256"].items()
            }
            weights_name = next(filter(WEIGHTS_NAMES.fullmatch, files), WEIGHTS)
            height, width, channels = described["image_shape"]
            sketches = np.zeros((0, 0), np.uint64)  # Format 1 has none.
            if SKETCHES in files:
                sketches = np.load(io.BytesIO(files.pop(SKETCHES)), allow_pickle=False)
            return cls(
                tuple(described["classes"]),
                (height, width, channels),
                described["resize"],
                described["network"],
                described["views"],
                described["temperature"],
                safetensors.numpy.load(files.pop(weights_name)),
                np.load(io.BytesIO(files.pop(TRAINED_ON)), allow_pickle=False),
                {name.removesuffix(".stablehlo"): content for name, content in files.items()},
                Unfinished(**described["unfinished"]) if "unfinished" in described else None,
                tuple(described["value_range"]) if "value_range" in described else None,
                sketches,
            )
        except (KeyError, TypeError, AttributeError, OSError) as error:
            raise DamagedModel(f"{folder} is not a whole model ({error!r})") from error


def is_whole(folder: Path) -> bool:
    """Whether the folder holds a finished model, with every file as it was saved."""
    try:
        return SavedModel.load(folder).unfinished is None
    except DamagedModel:
        return False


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


def _described(folder: Path) -> Any:
    try:
        return read_json(folder / "model.json")
    except InputError as error:
        raise DamagedModel(str(error)) from error


def _remedy(run: Run) -> str:
    """How to get back the model of what may be a run."""
    if not any(run.checkpoints.glob("[0-9]*")):
        return "copy it again, or train in a new --workdir"
    words = ["cifar-jax", "train", f"--config={run.config}", f"--workdir={run.root}"]
    return f"`{shlex.join(words)}` makes it from the checkpoints"


def _as_npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), array, allow_pickle=False)
    return content.getvalue()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(folder: Path, name: str, digest: str) -> bytes:
    path = folder / Path(name).name
    content = path.read_bytes()
    if _digest(content) != digest:
        raise DamagedModel(f"{path} is damaged: it is not the file that was saved")
    return content
