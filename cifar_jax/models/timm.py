"""timm's ImageNet ResNets, as arguments and weights for our own ResNet. PyTorch is not needed."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.files import read_json

HUB_PREFIX = "timm/"
WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
# The weights alone cannot tell: variants such as `resnetblur50` have the same names and shapes.
ARCHITECTURES = tuple(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152, 200))
TRAINING_ARGS = ("num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last")
LEAVES = {  # of a BatchNorm
    "weight": "params/{}/norm/scale",
    "bias": "params/{}/norm/bias",
    "running_mean": "batch_stats/{}/norm/mean",
    "running_var": "batch_stats/{}/norm/var",
}


def download(name: str) -> Path:
    """The weights' file, with its config beside it, from the Hugging Face hub or from its cache.

    Raises InputError for an architecture that we lack, before its weights are fetched.
    """
    if read_config(_download_file(name, CONFIG_FILE), name) is None:
        raise InputError(f"{name} does not say which architecture it is, so it cannot be loaded")
    return _download_file(name, WEIGHTS_FILE)


def _download_file(name: str, file: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:
        raise CifarJaxError(
            f"cannot get {name} from the Hugging Face hub ({type(error).__name__}); check the name "
            f"and the connection, or give a folder with its {WEIGHTS_FILE} and {CONFIG_FILE} as "
            "model.init_from"
        ) from error


def read_config(beside: Path, name: str | None = None) -> np.ndarray | None:
    """Check timm's config beside a file, and return the pixels' mean and deviation, from 0 to 255.

    Returns None if there is no such config. Raises InputError if it describes any network but a
    plain ResNet for colour pictures.
    """
    path = beside.with_name(CONFIG_FILE)
    config = read_json(path) if path.is_file() else None
    if not isinstance(config, dict) or "architecture" not in config:
        return None
    try:
        settings = config.get("pretrained_cfg", config)  # early configs have no such section
        changes = [key for key in config.get("model_args") or {} if key not in TRAINING_ARGS]
        changes += ["global_pool"] * (config.get("global_pool", "avg") != "avg")
        if config["architecture"] not in ARCHITECTURES or changes:
            variant = f" with its own {', '.join(changes)}" if changes else ""
            raise InputError(
                f"{name or beside} is a {config['architecture']}{variant}, which cifar-jax cannot "
                f"load; it has the plain ResNets: {', '.join(ARCHITECTURES)}"
            )
        statistics = np.array([settings["mean"], settings["std"]], float).reshape(2, 3) * 255
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} must give a mean and a std for each of three colours ({error!r})"
        ) from error
    return statistics


def read_resnet(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The arguments of ResNet that the file implies, and its weights under our paths."""
    try:
        theirs = safetensors.numpy.load_file(path)
        weights = dict(
            _converted(name, array.astype(np.float32))
            for name, array in theirs.items()
            if not name.endswith("num_batches_tracked")
        )
        firsts = (re.match(r"layer(\d)\.\d+\.conv1\.", name) for name in theirs)
        blocks = Counter(int(found[1]) for found in firsts if found)
        widths = [len(theirs[f"layer{stage}.0.conv1.weight"]) for stage in (1, 2, 3, 4)]
    except (safetensors.SafetensorError, OSError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a safetensors file of a plain ResNet, such as resnet18: {error}"
        ) from error
    args = {
        "widths": widths,
        "blocks": [blocks[stage] for stage in (1, 2, 3, 4)],
        "stem": "imagenet",
    }
    return args | {"bottleneck": "layer1.0.conv3.weight" in theirs}, weights


def _converted(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    if name in ("fc.weight", "fc.bias"):
        return f"params/head/{'kernel' if array.ndim == 2 else 'bias'}", array.T
    found = re.fullmatch(
        r"(?:layer(\d)\.(\d+)\.)?(?:(?:conv|bn)(\d)|downsample\.[01])\.(\w+)", name
    )
    if not found:
        raise KeyError(name)
    stage, block, number, leaf = found.groups()
    unit = "stem"
    if stage:
        unit = f"stage{stage}_block{int(block) + 1}/{f'unit{number}' if number else 'projection'}"
    if array.ndim == 4:
        return f"params/{unit}/conv/kernel", array.transpose(2, 3, 1, 0)
    return LEAVES[leaf].format(unit), array
