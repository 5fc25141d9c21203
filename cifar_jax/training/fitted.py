"""What training ends with, whether by the loop of `fit.py` or by the linear probe of `probe.py`."""

from dataclasses import dataclass

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.data.splits.seen import TrainedOn
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.runner import Runner, Weights
from cifar_jax.inference.saved_model import NetworkDescription, SavedModel
from cifar_jax.objective import log_probabilities
from cifar_jax.training.history import History
from cifar_jax.training.setup import Setup, TrialCache


@dataclass(frozen=True)
class OutOfFold:
    """The training images, each scored by a head that was fitted without its fold."""

    split: Split  # Those that the starting weights have trained on are marked as seen.
    logits: np.ndarray  # of the unseen ones, or of all if there are none
    folds: int
    temperature: float
    lone_classes: tuple[str, ...]  # Each has a single group, so no head that scores it knows it.


@dataclass(frozen=True)
class Fitted:
    """The best epoch's model, and what is known of how it came about."""

    classifier: Classifier
    history: History
    earlier_seconds: float  # spent by the processes before this one
    stopped_early: bool
    last_weights: Weights
    validation: Split | None  # without the images that the model has seen, unless that is all
    validation_logits: tuple[np.ndarray, np.ndarray] | None  # with the test-time views, and without
    head_penalty: float | None = None  # of a linear probe
    out_of_fold: OutOfFold | None = None  # It takes the place of a validation split.


def trained_on(setup: Setup, cache: TrialCache) -> TrainedOn:
    """What the weights will have seen once they are trained."""
    train = setup.dataset.splits["train"]
    return cache.trained_on.get(train, lambda: TrainedOn.of(train)) + setup.start.trained_on


def describe_model(setup: Setup, weights: Weights, cache: TrialCache) -> SavedModel:
    """The run's model with these weights, not yet calibrated."""
    dataset, network, options = setup.dataset, setup.network, setup.config.model
    name, seen = network.built_in_name, trained_on(setup, cache)
    programs: dict[str, bytes] = {}
    if name is None:  # A user's network is stored as a program, so that opening it runs no Python.
        programs = cache.stablehlo.get(
            (network, weights["preprocessing/mean"].shape),
            lambda: stablehlo.serialize(
                network.program, weights, dataset.image_shape, network.module
            ),
        )
    description = NetworkDescription(
        name or type(network.module).__name__,
        dict(options.args) if name else {},
        options.dropout,
        network.structure.flops,
        has_feature_map=network.program.feature_gradients is not None,
    )
    return SavedModel(
        dataset.classes,
        dataset.image_shape,
        dataset.resize,
        description,
        views=setup.config.eval.tta,
        temperature=1.0,
        weights=weights,
        trained_on=seen.hashes,
        stablehlo=programs,
        value_range=dataset.value_range,
        sketches=seen.sketches,
    )


def runner_for(setup: Setup, model: SavedModel, cache: TrialCache) -> Runner:
    """The model's forward pass. The trials of a sweep share one."""
    network = setup.network
    name = model.computation if network.built_in_name else None
    runner = cache.runner.get(
        (network, model.computation),
        lambda: Runner(network.program.logits, model.image_shape, network.structure.flops, name),
    )
    runner.compile_seconds = 0.0
    return runner


def loss_and_hit(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's cross-entropy, and whether its answer is right. NaN if the network diverged."""
    if not np.isfinite(logits).all():
        return np.full(len(labels), np.nan), np.full(len(labels), np.nan)
    losses = -log_probabilities(logits)[np.arange(len(labels)), labels]
    return losses, logits.argmax(axis=1) == labels
