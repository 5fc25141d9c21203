"""The `model/` folder: everything that `predict` needs. It holds no pickle and no Python."""

import dataclasses
import hashlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from cifar_jax.errors import InputError
from cifar_jax.files import read_json, write_bytes, write_json
from cifar_jax.run import FORMAT_VERSION, Run, check_format

WEIGHTS, TRAINED_ON = "weights.safetensors", "trained_on.npy"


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
        hashes = io.BytesIO()
        np.save(hashes, self.trained_on, allow_pickle=False)
        weights = {path: np.asarray(value, order="C") for path, value in self.weights.items()}
        files = {WEIGHTS: safetensors.numpy.save(weights), TRAINED_ON: hashes.getvalue()}
        files |= {f"{name}.stablehlo": content for name, content in self.stablehlo.items()}
        for name, content in files.items():
            write_bytes(folder / name, content)
        described = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(self)[:6]
        }
        digests = {name: _digest(content) for name, content in files.items()}
        # Last, so that a folder with this file is whole.
        write_json(
            folder / "model.json",
            {"format_version": FORMAT_VERSION, **described, "sha256": digests},
        )

    @classmethod
    def find(cls, root: Path) -> Self:
        """The model of a run folder, or a `model` folder on its own."""
        for folder in (Run(root).model, root):
            if (folder / "model.json").is_file():
                return cls.load(folder)
        Run.open(root)
        raise InputError(f"{root} has no model yet; let `train` finish, or run it again to resume")

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / "model.json"
        described = read_json(path)
        try:
            check_format(described["format_version"], path)
            files = {
                name: _read(folder, name, digest) for name, digest in described["sha256"].items()
            }
            height, width, channels = described["image_shape"]
            return cls(
                tuple(described["classes"]),
                (height, width, channels),
                described["resize"],
                described["network"],
                described["views"],
                described["temperature"],
                safetensors.numpy.load(files.pop(WEIGHTS)),
                np.load(io.BytesIO(files.pop(TRAINED_ON)), allow_pickle=False),
                {name.removesuffix(".stablehlo"): content for name, content in files.items()},
            )
        except (KeyError, TypeError, OSError) as error:
            raise InputError(f"{folder} is not a whole model ({error!r}); copy it again") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(folder: Path, name: str, digest: str) -> bytes:
    path = folder / Path(name).name
    content = path.read_bytes()
    if _digest(content) != digest:
        raise InputError(f"{path} is damaged: it is not the file that was saved; copy it again")
    return content
