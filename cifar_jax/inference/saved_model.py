"""The `model/` folder: everything that `predict` needs. It holds no pickle and no Python."""

import hashlib
import io
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.images.depth import ValueRange
from cifar_jax.errors import InputError
from cifar_jax.files import read_json, write_bytes, write_json, writing
from cifar_jax.inference.novelty import Novelty
from cifar_jax.runs.folder import FORMAT_VERSION, check_format

WEIGHTS, TRAINED_ON, SKETCHES = "weights.safetensors", "trained_on.npy", "sketches.npy"
NOVELTY = "novelty.safetensors"
VIEW_NAMES = ("plain", "flip", "six")  # the kinds of test-time augmentation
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


@dataclass(frozen=True)
class NetworkDescription:
    """Enough to build a built-in network again. For a user's own, `name` is only a label."""

    name: str
    args: Mapping[str, Any]
    dropout: float
    flops: int  # of one image's forward pass
    has_feature_map: bool  # whether Grad-CAM has a layer to look at


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A trained network, and all else that is needed to use it on a picture."""

    classes: tuple[str, ...]
    image_shape: tuple[int, int, int]
    resize: str
    network: NetworkDescription
    views: str  # one of VIEW_NAMES
    temperature: float  # Dividing the logits by it calibrates the probabilities.
    weights: dict[str, np.ndarray]
    trained_on: np.ndarray  # the content hashes of every image that these weights have seen
    stablehlo: dict[str, bytes]  # the forward pass of a user's own network; else empty
    unfinished: Unfinished | None = None
    value_range: ValueRange = None
    # By which it recognises copies of the images that it has seen; see data/splits/sketches.py.
    sketches: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint64))
    novelty: Novelty | None = None  # Only a model with a pretrained backbone has it.
    # Whether all but the head is as others published it, and so has learnt none of the labels.
    frozen_backbone: bool = False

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
            json.dumps(asdict(self.network), sort_keys=True),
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
        if self.novelty:
            files[NOVELTY] = safetensors.numpy.save(asdict(self.novelty))
        files |= {f"{name}.stablehlo": content for name, content in self.stablehlo.items()}
        for name, content in files.items():
            write_bytes(folder / name, content)
        described = self.description | {"network": asdict(self.network)}
        described |= {"frozen_backbone": True} if self.frozen_backbone else {}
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
            novelty = None
            if NOVELTY in files:
                novelty = Novelty(**safetensors.numpy.load(files.pop(NOVELTY)))
            return cls(
                tuple(described["classes"]),
                (height, width, channels),
                described["resize"],
                NetworkDescription(**described["network"]),
                described["views"],
                described["temperature"],
                safetensors.numpy.load(files.pop(weights_name)),
                np.load(io.BytesIO(files.pop(TRAINED_ON)), allow_pickle=False),
                {name.removesuffix(".stablehlo"): content for name, content in files.items()},
                Unfinished(**described["unfinished"]) if "unfinished" in described else None,
                tuple(described["value_range"]) if "value_range" in described else None,
                sketches,
                novelty=novelty,
                frozen_backbone=described.get("frozen_backbone", False),
            )
        except (KeyError, TypeError, AttributeError, OSError) as error:
            raise DamagedModel(f"{folder} is not a whole model ({error!r})") from error


def is_whole(folder: Path) -> bool:
    """Whether the folder holds a finished model, with every file as it was saved."""
    try:
        return SavedModel.load(folder).unfinished is None
    except DamagedModel:
        return False


def _described(folder: Path) -> Any:
    try:
        return read_json(folder / "model.json")
    except InputError as error:
        raise DamagedModel(str(error)) from error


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
