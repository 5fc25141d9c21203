"""The `model/` folder: everything that `predict` needs. It holds no pickle and no Python."""

import hashlib
import io
import json
import zipfile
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
    def description(self) -> dict[str, Any]:
        """What a program elsewhere must know besides the weights."""
        names = ("classes", "image_shape", "resize", "views", "temperature")
        return {name: getattr(self, name) for name in names}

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
        described = self.description | {"network": self.network}
        digests = {name: _digest(content) for name, content in files.items()}
        # Last, so that a folder with this file is whole.
        write_json(
            folder / "model.json",
            {"format_version": FORMAT_VERSION, **described, "sha256": digests},
        )

    @classmethod
    def find(cls, path: Path) -> "SavedModel":
        """The model of a run, a `model` folder, a bundle or a folder of exchange files."""
        root = as_folder(path)
        for folder in (Run(root).model, root):
            if (folder / "model.json").is_file():
                return cls.load(folder)

        from cifar_jax.inference import exchange  # which builds on this module

        if exchange.is_in(root):
            return exchange.read(root)
        if path.is_file():
            raise InputError(f"{path} holds no model; give a zip from `export --format=bundle`")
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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(folder: Path, name: str, digest: str) -> bytes:
    path = folder / Path(name).name
    content = path.read_bytes()
    if _digest(content) != digest:
        raise InputError(f"{path} is damaged: it is not the file that was saved; copy it again")
    return content
