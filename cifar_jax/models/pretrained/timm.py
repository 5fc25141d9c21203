"""timm's models on the Hugging Face hub: downloading their files, and reading `config.json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.files import read_json

HUB_PREFIX = "timm/"
WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
# These arguments of timm's change how a network trains, and not what its features are.
TRAINING_ARGS = ("num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last")


@dataclass(frozen=True)
class Config:
    """What timm's `config.json` says about the weights beside it."""

    path: Path
    architecture: str
    changed_args: tuple[str, ...]  # the arguments in which the network departs from that
    global_pool: str | None  # None for the architecture's default
    preprocessing: Any  # the section `pretrained_cfg`, as it stands in the file

    def statistics(self) -> np.ndarray:
        """Return the mean and the deviation of each colour, for pixels from 0 to 255.

        Raises InputError if the config does not give them for three colours.
        """
        try:
            mean, std = self.preprocessing["mean"], self.preprocessing["std"]
            return np.array([mean, std], float).reshape(2, 3) * 255
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} must give a mean and a std for each of three colours ({error!r})"
            ) from error


def download(name: str, file: str) -> Path:
    """Return the path of one of a model's files, from the hub or from the hub's cache.

    Raises CifarJaxError if it is in neither.
    """
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:
        raise CifarJaxError(
            f"cannot get {name} from the Hugging Face hub ({type(error).__name__}); check the name "
            f"and the connection, or give a folder with its {WEIGHTS_FILE} and {CONFIG_FILE} as "
            "model.init_from"
        ) from error


def read_config(beside: Path) -> Config | None:
    """Return timm's config from the folder of the file `beside`, or None if it has none.

    Raises InputError if the config is malformed.
    """
    path = beside.with_name(CONFIG_FILE)
    content = read_json(path) if path.is_file() else None
    if not isinstance(content, dict) or "architecture" not in content:
        return None
    args = content.get("model_args") or {}
    if not isinstance(args, dict):
        raise InputError(f"{path} must give model_args as an object, not as {args!r}")
    return Config(
        path,
        content["architecture"],
        tuple(key for key in args if key not in TRAINING_ARGS),
        content.get("global_pool"),
        content.get("pretrained_cfg", content),  # Early configs have no such section.
    )
