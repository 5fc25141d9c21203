"""The weights that `model.init_from` names, and what they decide about a run."""

import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.dataset import IMAGENET, Split
from cifar_jax.data.splits.seen import TrainedOn, mark_seen_quietly
from cifar_jax.errors import InputError
from cifar_jax.inference.backbone import Backbone
from cifar_jax.inference.forward import first_misfit, variables_of, weights_of
from cifar_jax.inference.opening import as_folder, find_model, trained_on_of
from cifar_jax.models import pretrained
from cifar_jax.models.calling import Variables
from cifar_jax.models.pretrained import timm
from cifar_jax.training.network import Network

PYTORCH_SUFFIXES = (".pt", ".pth", ".bin")  # These files are zips too, but they are not bundles.


@dataclass(frozen=True)
class StartingPoint:
    """The weights that a run starts from, and what is known of them.

    For a run that starts from fresh weights, every field is empty.
    """

    weights: dict[str, np.ndarray] = field(default_factory=dict)
    network_name: str | None = None
    network_args: Mapping[str, Any] = field(default_factory=dict)
    image_shape: tuple[int, int, int] | None = None  # None if any size will do
    classes: tuple[str, ...] = ()
    trained_on: TrainedOn = field(default_factory=TrainedOn)
    origin: timm.Origin | None = None  # of weights that came with timm's config
    is_pretrained: bool = False  # They are timm's, or descend from those.
    is_as_published: bool = False  # They are timm's, but perhaps for the head.

    @classmethod
    def of(cls, name: str | None) -> Self:
        """Read the weights that `name`, the value of `model.init_from`, points to.

        That is a run, a bundle, a file or folder of timm's, or a name on the hub. Raises InputError
        if it is none of these, and CifarJaxError if a download fails.
        """
        if not name:
            return cls()
        path = Path(name).expanduser()
        if (path / timm.WEIGHTS_FILE).is_file():  # a whole download from the hub
            path /= timm.WEIGHTS_FILE
        if path.is_dir() or (zipfile.is_zipfile(path) and path.suffix not in PYTORCH_SUFFIXES):
            return cls._from_saved_model(path)
        if path.exists():
            return cls._from_pretrained(path)
        if name.startswith(timm.HUB_PREFIX):
            return cls._from_pretrained(pretrained.download(name))
        raise InputError(
            f"model.init_from: {name} does not exist; give a run folder, a bundle, a .safetensors "
            "file, or a name such as timm/resnet18.a1_in1k"
        )

    @classmethod
    def _from_saved_model(cls, path: Path) -> Self:
        model = find_model(path)
        return cls(
            model.weights,
            model.network.name,
            model.network.args,
            model.image_shape,
            model.classes,
            trained_on_of(model, as_folder(path)),
            is_pretrained=model.frozen_backbone or model.novelty is not None,
            is_as_published=model.frozen_backbone,
        )

    @classmethod
    def _from_pretrained(cls, path: Path) -> Self:
        found = pretrained.read(path)
        weights = found.weights
        if found.statistics is None:
            notice(
                f"{path} has no {timm.CONFIG_FILE} of timm's beside it, so it is taken for a "
                f"{found.family.title} with ImageNet's normalisation"
            )
        elif not np.allclose(found.statistics, IMAGENET):
            mean, std = found.statistics.astype(np.float32)
            weights = weights | {"preprocessing/mean": mean, "preprocessing/std": std}
        if found.origin and found.origin.resampling not in (None, "bicubic"):
            notice(
                f"these weights learnt from pictures with {found.origin.resampling} resampling; "
                "yours are resized with bicubic, which is slightly different"
            )
        return cls(
            weights,
            found.family.name,
            found.args,
            origin=found.origin,
            is_pretrained=True,
            is_as_published=True,
        )

    @property
    def digest(self) -> str | None:
        """A hash of the weights for the run's identity, or None without weights."""
        digest = hashlib.sha256()
        for _, array in sorted(self.weights.items()):
            digest.update(array.tobytes())
        return digest.hexdigest() if self.weights else None

    @property
    def statistics(self) -> dict[str, np.ndarray] | None:
        """The `mean` and `std` that the weights expect pixels to be standardised by, if stored."""
        return variables_of(self.weights).get("preprocessing")

    def backbone(self, image_shape: tuple[int, ...], statistics: dict[str, Any]) -> Backbone:
        """These weights without their head, for pixels that are standardised by `statistics`."""
        (height, width, channels), weights = image_shape, self.weights | weights_of({}, statistics)
        assert self.network_name
        return Backbone(self.network_name, self.network_args, weights, (height, width, channels))

    def has_learnt(self, split: Split) -> bool:
        """Whether the backbone has trained on any of these pictures, or on their relatives."""
        if self.is_as_published or not len(self.trained_on.hashes):
            return False
        marked, _ = mark_seen_quietly(replace(split, seen=None), self.trained_on)
        return len(marked.unseen()) < len(split)

    def variables_for(self, network: Network, classes: tuple[str, ...]) -> Variables:
        """Return the weights that `network` starts from. A head for other classes is left out.

        Raises InputError if any other weight does not fit the network.
        """
        if not self.weights:
            return {}
        wanted, fresh = weights_of(network.structure.variables), set[str]()
        if classes != self.classes:
            counts = {len(classes) + 1, len(self.classes)} - {0, len(classes)}
            fresh = network.class_weight_paths(counts)
        wanted, given = (
            {p: w for p, w in part.items() if p not in fresh and not p.startswith("preprocessing/")}
            for part in (wanted, self.weights)
        )
        if misfit := first_misfit(given, wanted):
            raise InputError(
                f"model.init_from does not fit this network: {misfit}; "
                "--config.model.name=auto takes the network from the weights"
            )
        if fresh:
            names = ", ".join(sorted(path.partition("/")[2] for path in fresh))
            notice(f"starting from the given weights; new for these classes: {names}")
        return variables_of(given)
