"""The weights that `model.init_from` names, and what they decide about a run."""

import copy
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.normalization import IMAGENET
from cifar_jax.data.splits.seen import TrainedOn
from cifar_jax.errors import InputError
from cifar_jax.inference.module_program import first_misfit, variables_of, weights_of
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.models import timm
from cifar_jax.models.building import BUILT_IN
from cifar_jax.models.calling import Variables
from cifar_jax.workflows.held_out import trained_on_of
from cifar_jax.workflows.network import Network


@dataclass(frozen=True)
class StartingPoint:
    """Empty for a run that starts from fresh weights."""

    weights: dict[str, np.ndarray] = field(default_factory=dict)
    network: dict[str, Any] = field(default_factory=dict)  # its `name` and `args`
    image_shape: tuple[int, int, int] | None = None  # None if any size will do
    classes: tuple[str, ...] = ()
    trained_on: TrainedOn = field(default_factory=TrainedOn)

    @classmethod
    def of(cls, config: ConfigDict) -> "StartingPoint":
        name = config.model.init_from
        if not name:
            return cls()
        path = Path(name).expanduser()
        if (path / timm.WEIGHTS_FILE).is_file():  # a whole download from the hub
            path /= timm.WEIGHTS_FILE
        if path.is_dir():
            model = SavedModel.find(path)
            trained_on = trained_on_of(model, path)
            return cls(model.weights, model.network, model.image_shape, model.classes, trained_on)
        if not path.exists() and not name.startswith(timm.HUB_PREFIX):
            raise InputError(
                f"model.init_from: {name} does not exist; give a run folder, a .safetensors file, "
                "or a name such as timm/resnet18.a1_in1k"
            )
        path = path if path.exists() else timm.download(name)
        statistics = timm.read_config(path)
        args, weights = timm.read_resnet(path)
        if statistics is None:
            notice(
                f"{path} has no {timm.CONFIG_FILE} of timm's beside it, so it is taken for a plain "
                "ResNet with ImageNet's normalisation"
            )
        elif not np.allclose(statistics, IMAGENET):
            mean, std = statistics.astype(np.float32)
            weights |= {"preprocessing/mean": mean, "preprocessing/std": std}
        return cls(weights, {"name": "resnet", "args": args})

    @property
    def digest(self) -> str | None:
        digest = hashlib.sha256()
        for _, array in sorted(self.weights.items()):
            digest.update(array.tobytes())
        return digest.hexdigest() if self.weights else None

    @property
    def statistics(self) -> dict[str, np.ndarray] | None:
        """The weights expect their images standardised as they were in their own training."""
        return variables_of(self.weights).get("preprocessing")

    def applied_to(self, config: ConfigDict) -> ConfigDict:
        """The config, with whatever it leaves open chosen to suit these weights."""
        config = copy.deepcopy(config)
        if config.model.name == "auto":
            if self.network.get("name") not in BUILT_IN:
                raise InputError(
                    "model.name=auto needs model.init_from to hold a built-in network; "
                    "otherwise name the network, as in --config.model.name=file.py:Net"
                )
            config.model.name = self.network["name"]
            config.model.args = self.network["args"] | config.model.args.to_dict()
        if self.image_shape:
            config.data.image_size = config.data.image_size or self.image_shape[:2]
            config.data.channels = config.data.channels or self.image_shape[2]
        elif self.weights:
            config.data.channels = 3
            config.data.normalize = "channel" if self.statistics else "imagenet"
        return config

    def variables_for(self, network: Network, classes: tuple[str, ...]) -> Variables:
        """The weights that `network` starts from: all, but for those that belong to other classes.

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
