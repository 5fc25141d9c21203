"""timm's ImageNet ResNets, as arguments and weights for our own ResNet. PyTorch is not needed."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cifar_jax.errors import CifarJaxError, InputError

HUB_PREFIX = "timm/"
LEAVES = {  # of a BatchNorm
    "weight": "params/{}/norm/scale",
    "bias": "params/{}/norm/bias",
    "running_mean": "batch_stats/{}/norm/mean",
    "running_var": "batch_stats/{}/norm/var",
}


def download(name: str) -> Path:
    """From the Hugging Face hub, or from its cache."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    except Exception as error:
        raise CifarJaxError(
            f"cannot get {name} from the Hugging Face hub ({type(error).__name__}); check the name "
            "and the connection, or give its model.safetensors as model.init_from"
        ) from error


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
