"""`summary`: a config's network, layer by layer."""

from typing import Any

import numpy as np

from cifar_jax.config import ConfigDict, checked
from cifar_jax.data.images.sizing import choose_shape
from cifar_jax.data.loading import load_dataset
from cifar_jax.devices import hardware
from cifar_jax.training.optimizers import check_groups
from cifar_jax.workflows.network import network_maker
from cifar_jax.workflows.starting_point import StartingPoint

# Known without reading them, so that looking at a network never starts a download.
PUBLISHED = {"cifar10": 10, "cifar100": 100}
PUBLISHED_SHAPE = (32, 32, 3)


def summary(config: ConfigDict) -> dict[str, Any]:
    """`parameters`, `flops`, `depth`, `residual_share` and `layers`, for the config's own data."""
    config = checked(config)
    config = StartingPoint.of(config).applied_to(config)
    make_network, data = network_maker(config), config.data
    if data.source in PUBLISHED:
        shape: tuple[int, ...] = choose_shape(
            np.array([PUBLISHED_SHAPE]), data, hardware.on_accelerator()
        )
        classes = PUBLISHED[data.source]
    else:
        dataset = load_dataset(data, hardware.on_accelerator())
        shape, classes = dataset.image_shape, len(dataset.classes)
    structure = make_network(shape, classes).structure
    check_groups(config, structure.variables["params"])
    return {"image_shape": list(shape), **structure.summary()}
