"""Everything that a run needs, made and checked before any of it is written."""

from dataclasses import dataclass, replace

from cifar_jax.config import ConfigDict
from cifar_jax.data.dataset import Dataset
from cifar_jax.data.loading import load_dataset
from cifar_jax.data.splits.seen import TrainedOn, mark_seen
from cifar_jax.devices import hardware
from cifar_jax.models.calling import Variables
from cifar_jax.training.balance import with_balance_decided
from cifar_jax.training.optimizers import check_groups
from cifar_jax.training.plan import Plan, check_sizes
from cifar_jax.training.schedules import announce_short_warmup
from cifar_jax.workflows.memo import Memo
from cifar_jax.workflows.network import Network, network_maker
from cifar_jax.workflows.starting_point import StartingPoint


@dataclass(frozen=True)
class Setup:
    config: ConfigDict  # with what the starting point and the data decide filled in
    dataset: Dataset
    network: Network
    start: StartingPoint
    given: Variables  # the weights that replace fresh ones
    memo: Memo

    @property
    def trained_on(self) -> TrainedOn:
        """What the weights will have seen once they are trained."""
        train = self.dataset.splits["train"]
        return self.memo("trained on", train, lambda: TrainedOn.of(train)) + self.start.trained_on


def set_up(config: ConfigDict, memo: Memo, dataset: Dataset | None = None) -> Setup:
    """The data is loaded, unless it is given, once the quicker checks have passed."""
    start = memo("start", config.model.init_from, lambda: StartingPoint.of(config))
    config = start.applied_to(config)
    model, data = config.model.to_dict(), config.data
    make_network = memo("maker", model, lambda: network_maker(config))
    dataset = dataset or memo(
        "data", data.to_dict(), lambda: load_dataset(data, hardware.on_accelerator())
    )
    if len((earlier := start.trained_on).hashes):
        unmarked = dataset
        dataset = memo("seen", (unmarked, earlier), lambda: _marked(unmarked, earlier))
    config = with_balance_decided(config, dataset.splits["train"].labels)
    shape = dataset.image_shape, len(dataset.classes)
    network = memo("network", (model, shape), lambda: make_network(*shape))
    check_groups(config, network.structure.variables["params"])
    plan = Plan.of(config, len(dataset.splits["train"]), dataset.image_shape)
    check_sizes(config, plan, dataset.image_shape)
    announce_short_warmup(config, plan)
    memo("check", (network, plan.sizes), lambda: network.check_training(plan.sizes))
    given = start.variables_for(network, dataset.classes)
    return Setup(config, dataset, network, start, given, memo)


def _marked(dataset: Dataset, earlier: TrainedOn) -> Dataset:
    """The held-out splits must be new to the starting weights too."""
    splits = {
        name: split if name == "train" else mark_seen(split, earlier)
        for name, split in dataset.splits.items()
    }
    return replace(dataset, splits=splits)
