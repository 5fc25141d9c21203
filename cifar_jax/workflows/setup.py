"""Everything that a run needs, made and checked before any of it is written."""

from collections.abc import Callable
from dataclasses import dataclass

from cifar_jax.config import ConfigDict
from cifar_jax.data.dataset import Dataset
from cifar_jax.models.calling import Variables
from cifar_jax.training.plan import Plan
from cifar_jax.workflows.network import Network, network_maker
from cifar_jax.workflows.starting_point import StartingPoint


@dataclass(frozen=True)
class Setup:
    config: ConfigDict  # with what the starting point decides filled in
    dataset: Dataset
    network: Network
    start: StartingPoint
    given: Variables  # the weights that replace fresh ones


def set_up(config: ConfigDict, load: Callable[[ConfigDict], Dataset]) -> Setup:
    """`load` is given the `data` group, once the quicker checks have passed."""
    start = StartingPoint.of(config)
    config = start.applied_to(config)
    make_network = network_maker(config)
    dataset = load(config.data)
    network = make_network(dataset.image_shape, len(dataset.classes))
    network.check_training(Plan.of(config, len(dataset.splits["train"]), dataset.image_shape).sizes)
    return Setup(
        config, dataset, network, start, start.variables_for(network.structure, dataset.classes)
    )
