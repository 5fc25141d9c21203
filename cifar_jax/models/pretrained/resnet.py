"""timm's ImageNet ResNets, as arguments and weights for our own `ResNet`."""

import re
from collections import Counter

import numpy as np

from cifar_jax.models.pretrained.family import Arguments, Family, Tensors
from cifar_jax.models.resnet import ResNet

STAGES = (1, 2, 3, 4)
BATCH_NORM_PATHS = {  # from PyTorch's name to ours
    "weight": "params/{}/norm/scale",
    "bias": "params/{}/norm/bias",
    "running_mean": "batch_stats/{}/norm/mean",
    "running_var": "batch_stats/{}/norm/var",
}


def recognises(tensors: Tensors) -> bool:
    """Return whether the tensors have a ResNet's four stages."""
    return all(f"layer{stage}.0.conv1.weight" in tensors for stage in STAGES)


def convert(tensors: Tensors) -> tuple[Arguments, Tensors]:
    """Return the arguments of `ResNet` that the tensors imply, and its weights by our paths."""
    weights = dict(
        _convert_tensor(name, array.astype(np.float32))
        for name, array in tensors.items()
        if not name.endswith("num_batches_tracked")
    )
    first_convolutions = (re.match(r"layer(\d)\.\d+\.conv1\.", name) for name in tensors)
    blocks = Counter(int(found[1]) for found in first_convolutions if found)
    args = {
        "widths": [len(tensors[f"layer{stage}.0.conv1.weight"]) for stage in STAGES],
        "blocks": [blocks[stage] for stage in STAGES],
        "stem": "imagenet",
        "bottleneck": "layer1.0.conv3.weight" in tensors,
    }
    return args, weights


def _convert_tensor(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    """PyTorch's kernels are (outputs, inputs, height, width); ours end in (inputs, outputs)."""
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
    return BATCH_NORM_PATHS[leaf].format(unit), array


FAMILY = Family(
    name="resnet",
    network=ResNet,
    title="plain ResNet",
    # Variants such as `resnetblur50` have the same tensors, but compute something else.
    architectures=tuple(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152, 200)),
    global_pool="avg",
    recognises=recognises,
    convert=convert,
)
