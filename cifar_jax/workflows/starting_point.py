"""The weights that `model.init_from` names."""

from typing import NamedTuple

import numpy as np

from cifar_jax.config import ConfigDict
from cifar_jax.errors import InputError
from cifar_jax.models.calling import Variables
from cifar_jax.workflows.network import Network


class StartingPoint(NamedTuple):
    variables: Variables  # those that replace fresh ones
    trained_on: np.ndarray  # hashes of the images that they have seen, as far as is known
    digest: str | None  # of the weights, for the run's identity


def starting_point(config: ConfigDict, network: Network) -> StartingPoint:
    if config.model.init_from:
        raise InputError("model.init_from is not supported")
    return StartingPoint({}, np.zeros(0, np.uint64), None)
