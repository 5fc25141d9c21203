"""Everything that a run needs, made and checked before anything is written or trained."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from cifar_jax.config import Config, ConfigDict, DataConfig, ModelConfig
from cifar_jax.data.dataset import Dataset, Split, pixel_statistics
from cifar_jax.data.loading import load_dataset
from cifar_jax.data.splits.seen import TrainedOn, mark_seen
from cifar_jax.devices import hardware
from cifar_jax.inference.runner import Runner
from cifar_jax.models.building import BUILT_IN, ModelFactory, model_factory
from cifar_jax.models.calling import Variables
from cifar_jax.objective import Objective
from cifar_jax.ops.cpu.bridge import start_compiling
from cifar_jax.runs.identity import Fingerprints, Identity, digest
from cifar_jax.training.network import Network
from cifar_jax.training.plan import Plan, check_plan
from cifar_jax.training.resolving import flips_keep_the_class, resolve, with_starting_point
from cifar_jax.training.starting_point import StartingPoint

if TYPE_CHECKING:  # A linear probe has no loop, and should not wait for its libraries.
    from cifar_jax.training.engine import Engine

T = TypeVar("T")


class Latest(Generic[T]):
    """A cache of one value, so that a long sweep needs no more memory than a single run."""

    def __init__(self) -> None:
        self._entry: tuple[Any, T] | None = None

    def get(self, depends_on: Any, make: Callable[[], T]) -> T:
        """The cached value, or a new one from `make` if what it `depends_on` has changed."""
        if self._entry is None or self._entry[0] != depends_on:
            self._entry = None  # Free the old value first.
            self._entry = depends_on, make()
        return self._entry[1]


@dataclass(frozen=True)
class TrialCache:
    """What one trial of a sweep can leave for the next. A single run starts with an empty one."""

    start: Latest[StartingPoint] = field(default_factory=Latest)
    factory: Latest[ModelFactory] = field(default_factory=Latest)
    dataset: Latest[Dataset] = field(default_factory=Latest)
    may_flip: Latest[bool] = field(default_factory=Latest)
    trained_on: Latest[TrainedOn] = field(default_factory=Latest)
    network: Latest[Network] = field(default_factory=Latest)
    checked_sizes: Latest[None] = field(default_factory=Latest)
    engine: Latest["Engine"] = field(default_factory=Latest)
    runner: Latest[Runner] = field(default_factory=Latest)
    stablehlo: Latest[dict[str, bytes]] = field(default_factory=Latest)


@dataclass(frozen=True)
class Setup:
    """A run that is ready to train."""

    requested: ConfigDict  # as the user wrote it, which is how config.json stores it
    config: Config
    dataset: Dataset
    network: Network
    objective: Objective
    plan: Plan
    start: StartingPoint
    pretrained: Variables  # the weights that replace fresh ones

    @cached_property
    def identity(self) -> Identity:
        """What makes this run the same as another, or not."""
        splits = {name: split.fingerprint for name, split in self.dataset.splits.items()}
        fingerprints = Fingerprints(
            train=splits["train"],
            validation=splits.get("validation"),
            test=splits.get("test"),
            classes=digest(self.dataset.classes),
            code=self.network.source_hash,
            helpers=self.network.helpers_hash,
            loss=self.objective.loss_source and digest(self.objective.loss_source),
            initial_weights=self.start.digest,
            label_file=self.dataset.facts.get("label_file_sha256")
            if self.config.data.label_file
            else None,
        )
        balance = self.config.data.balance
        return Identity.of(self.requested, balance, fingerprints, self.network.source.files)


def set_up(requested: ConfigDict, cache: TrialCache, dataset: Dataset | None = None) -> Setup:
    """Load the starting weights and the data, resolve the config, and build the network.

    `requested` must be checked already. A `dataset` that is given is used in place of the config's.
    Raises `InputError` for whatever would make training fail, the quickest checks first.
    """
    start_compiling()
    init_from = requested.model.init_from
    start = cache.start.get(init_from, lambda: StartingPoint.of(init_from))
    suited = with_starting_point(requested, start)
    model, data = ModelConfig.of(suited.model), DataConfig.of(suited.data)
    factory = cache.factory.get(model, lambda: model_factory(model.name, model.args, model.dropout))

    is_backbone = start.is_pretrained or requested.train.method == "linear_probe"
    has_features = is_backbone and start.network_name in BUILT_IN

    def load() -> Dataset:
        features = partial(_features, start, data) if has_features else None
        found = dataset or load_dataset(data, hardware.on_accelerator(), features=features)
        return _with_seen_marked(found, start)

    loaded = cache.dataset.get((data, init_from, has_features, dataset), load)
    labels, shape, classes = loaded.splits["train"].labels, loaded.image_shape, len(loaded.classes)
    config = resolve(
        suited, labels, lambda: cache.may_flip.get(loaded, lambda: flips_keep_the_class(loaded))
    )

    network = cache.network.get(
        (model, shape, classes),
        lambda: Network.build(factory, shape, classes, model.freeze, model.train_blocks),
    )
    config = replace(config, model=replace(config.model, freeze=network.freeze))
    if config.train.is_probe:
        network.check_linear_head()
    else:
        from cifar_jax.training.optimizers import check_groups

        check_groups(config, network.structure.variables["params"])
    plan = Plan.of(config, len(labels), shape)
    check_plan(config, plan, shape)
    cache.checked_sizes.get((network, plan.sizes), lambda: network.check_training(plan.sizes))

    objective = Objective.for_training(
        labels, classes, config.train.loss, config.train.label_smoothing, config.data.balance
    )
    pretrained = start.variables_for(network, loaded.classes)
    return Setup(requested, config, loaded, network, objective, plan, start, pretrained)


def _features(start: StartingPoint, data: DataConfig, split: Split) -> np.ndarray:
    """The features by which groups are found. Training will find them in the cache."""
    statistics = start.statistics or pixel_statistics(split, data.normalize)
    backbone = start.backbone(split.store.shape[1:], statistics)
    features = backbone.of_split(split)
    backbone.announce(len(split))
    return features


def _with_seen_marked(dataset: Dataset, start: StartingPoint) -> Dataset:
    """The held-out splits must be new to the starting weights too."""
    if not len(start.trained_on.hashes):
        return dataset
    splits = {
        name: split if name == "train" else mark_seen(split, start.trained_on)
        for name, split in dataset.splits.items()
    }
    return replace(dataset, splits=splits)
