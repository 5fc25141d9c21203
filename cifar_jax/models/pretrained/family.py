"""What a family of pretrained networks must provide. `convnext.py` is an example."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import flax.linen as nn
import numpy as np

Tensors = dict[str, np.ndarray]
Arguments = Mapping[str, object]  # a network's `model.args`


@dataclass(frozen=True)
class Tuning:
    """What `auto` means when a network is fine-tuned. The defaults suit a ResNet."""

    train_blocks: int | None = None  # None lets the whole network learn.
    learning_rate: float = 4e-3


@dataclass(frozen=True)
class Family:
    """Architectures that one Flax module and one weight converter can load.

    Attributes:
        name: The network's `model.name`. Listing the family makes it a built-in network.
        network: The Flax module, which is called as `network(num_classes, **args)(x, train)`.
        title: What messages call one of these networks.
        architectures: The values of `architecture` in timm's config that the family can load.
        global_pool: How the network pools its last features, in the words of timm's config.
        recognises: Says whether tensors with timm's names look like this family's.
        convert: Turns those tensors into the network's arguments, and its float32 weights by our
            paths. It raises KeyError for a tensor that is missing or unknown.
        tuning: How to fine-tune these networks.
    """

    name: str
    network: type[nn.Module]
    title: str
    architectures: tuple[str, ...]
    global_pool: str
    recognises: Callable[[Tensors], bool]
    convert: Callable[[Tensors], tuple[Arguments, Tensors]]
    tuning: Tuning = Tuning()
