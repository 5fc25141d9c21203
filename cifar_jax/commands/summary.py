"""`summary`: a config's network, layer by layer."""

from typing import Any

import numpy as np

from cifar_jax.config import Config, ConfigDict, checked
from cifar_jax.data.images.sizing import choose_shape
from cifar_jax.data.loading import load_dataset
from cifar_jax.devices import hardware
from cifar_jax.models.building import model_factory
from cifar_jax.training.network import Network
from cifar_jax.training.optimizers import check_groups
from cifar_jax.training.resolving import with_starting_point
from cifar_jax.training.starting_point import StartingPoint

# Known without reading them, so that looking at a network never starts a download.
PUBLISHED = {"cifar10": 10, "cifar100": 100}
PUBLISHED_SHAPE = (32, 32, 3)


def summary(config: ConfigDict) -> dict[str, Any]:
    """Describe the config's network, as it would be built for the config's data.

    Args:
        config: The settings, from `get_config`.

    Returns:
        Its `image_shape`, `parameters`, `flops`, `depth`, `residual_share` and `layers`.

    Raises:
        InputError: If the config is at fault, or the network cannot be built.

    Example:
        >>> cifar_jax.summary(cifar_jax.get_config("quickstart"))["image_shape"]
        [8, 8, 1]
    """
    config = checked(config)
    resolved = Config.of(with_starting_point(config, StartingPoint.of(config.model.init_from)))
    model, data = resolved.model, resolved.data
    factory = model_factory(model.name, model.args, model.dropout)
    if data.source in PUBLISHED:
        shape = choose_shape(np.array([PUBLISHED_SHAPE]), data, hardware.on_accelerator())
        classes = PUBLISHED[data.source]
    else:
        dataset = load_dataset(data, hardware.on_accelerator())
        shape, classes = dataset.image_shape, len(dataset.classes)
    structure = Network.build(factory, shape, classes, model.freeze, model.train_blocks).structure
    check_groups(resolved, structure.variables["params"])
    return {"image_shape": list(shape), **structure.summary().as_json()}
