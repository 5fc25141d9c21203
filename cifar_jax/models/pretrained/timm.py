"""timm's models on the Hugging Face hub: downloading their files, and reading `config.json`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.files import read_json

HUB, HUB_PREFIX = "https://huggingface.co", "timm/"
WEIGHTS_FILE, CONFIG_FILE, CARD_FILE = "model.safetensors", "config.json", "README.md"
# These arguments of timm's change how a network trains, and not what its features are.
TRAINING_ARGS = ("num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last")


@dataclass(frozen=True)
class Origin:
    """Which pretrained weights these are. None stands for what their files do not say."""

    architecture: str
    revision: str | None  # the commit of the hub's repository
    licence: str | None
    resampling: str | None  # how pictures were resized in pretraining, such as `bicubic`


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

    def origin(self) -> Origin:
        """Return what the config, and the files around it, say about where the weights are from."""
        folder, card = self.path.parent, self.path.with_name(CARD_FILE)
        text = card.read_text("utf-8", errors="replace") if card.is_file() else ""
        on_card = re.search(r"^license: *(\S+)", text, re.MULTILINE)
        licence = self.preprocessing.get("license")
        # They can disagree: DINOv2 was given a new licence, and its config still has the old one.
        if on_card and licence and on_card[1].lower() != str(licence).lower():
            licence = f"{on_card[1]} by its model card, but {licence} by its {CONFIG_FILE}"
        return Origin(
            self.architecture,
            folder.name if folder.parent.name == "snapshots" else None,  # the hub's cache
            licence or (on_card[1] if on_card else None),
            self.preprocessing.get("interpolation"),
        )


def download(name: str, file: str) -> Path:
    """Return the path of one of a model's files, from the hub's cache or else from the hub.

    The cache comes first, so that a new upload does not change the runs of someone who has the old
    one. Raises InputError for a name that the hub does not know, and CifarJaxError if the hub
    cannot be reached.
    """
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

    try:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, file), str):
            return Path(cached)
        path = Path(huggingface_hub.hf_hub_download(name, file))
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise InputError(
            f"the Hugging Face hub has no public model {name}; check model.init_from"
        ) from error
    except Exception as error:
        raise CifarJaxError(
            f"cannot get {name} from the Hugging Face hub ({type(error).__name__}), and it is not "
            "in the hub's cache. Check the name and the connection. Without a network, either:\n"
            f"- download {HUB}/{name}/resolve/main/{WEIGHTS_FILE} and {CONFIG_FILE} beside it on "
            "another machine, put both in a folder, and add --config.model.init_from=FOLDER; or\n"
            "- train with --config=scratch, which needs no pretrained weights"
        ) from error
    if file == WEIGHTS_FILE:
        with suppress(Exception):  # The card is only read for its licence.
            huggingface_hub.hf_hub_download(name, CARD_FILE, revision=path.parent.name)
    return path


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
