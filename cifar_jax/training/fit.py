"""From a set-up to a trained, calibrated and saved model. The test split is not looked at."""

from dataclasses import dataclass, replace

import numpy as np

from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.config import Config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split, pixel_statistics
from cifar_jax.data.splits.seen import TrainedOn
from cifar_jax.devices import hosts
from cifar_jax.errors import CifarJaxError
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.forward import weights_of
from cifar_jax.inference.logit_tables import per_image
from cifar_jax.inference.runner import DeviceWeights, Runner, Weights
from cifar_jax.inference.saved_model import NetworkDescription, SavedModel, Unfinished
from cifar_jax.objective import log_probabilities
from cifar_jax.runs.folder import Run
from cifar_jax.training.checkpoints import Checkpoint, Checkpoints
from cifar_jax.training.engine import Engine
from cifar_jax.training.history import History
from cifar_jax.training.loop import Diverged, train_loop
from cifar_jax.training.saving import saving
from cifar_jax.training.setup import Setup, TrialCache
from cifar_jax.training.state import TrainState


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


def fit(setup: Setup, run: Run, cache: TrialCache) -> Fitted:
    """Train, or resume from the run's checkpoints, and save the best epoch as the run's model.

    Raises `Interrupted` after a signal, and `CifarJaxError` if training diverges.
    """
    config, plan, train = setup.config, setup.plan, setup.dataset.splits["train"]
    engine = _engine(setup, cache)
    fresh = _initial_state(setup, engine)
    model = _untrained_model(setup, fresh, cache)  # made now, to learn early if it cannot be saved
    runner = _runner(setup, model, cache)
    validation = setup.dataset.splits.get("validation")
    validation = validation and (validation.unseen() or validation)
    if config.train.patience and not validation:
        notice("train.patience has no effect without a validation split")
    notice(f"{setup.network.structure.parameters:,} parameters; {len(train):,} images; {plan}")

    def validate(state: TrainState) -> tuple[float, float] | tuple[None, None]:
        return (
            _loss_and_accuracy(runner, _weights(state), validation) if validation else (None, None)
        )

    def best_of(checkpoint: Checkpoint, is_finished: bool = False) -> SavedModel:
        mark = None if is_finished else Unfinished(checkpoint.history.best_epoch, plan.epochs)
        return replace(
            model, weights=weights_of(checkpoint.best, fresh.statistics), unfinished=mark
        )

    def save_model(checkpoint: Checkpoint) -> None:
        best_of(checkpoint).save(run.model)

    with saving(run, engine, fresh, save_model, config.train.checkpoint_seconds) as saver:
        last = resumed = saver.resumed
        if resumed.history.step:
            notice(f"resuming from step {resumed.history.step:,} of {plan.steps:,}")
        try:
            with saver.answering_signals():
                if not resumed.history.out_of_patience(config.train.patience):
                    last = train_loop(config, engine, train, validate, saver, resumed)
                saver.save(last)
        except Diverged as diverged:
            saver.save_best()
            raise _divergence(config, diverged.history) from None

        model, logits = best_of(last, is_finished=True), None
        if validation:
            logits = Classifier(model, runner).split_logits(validation)
            model = replace(model, temperature=fit_temperature(logits[0], validation.labels))
        hosts.on_leader(model).save(run.model)
    return Fitted(
        Classifier(model, runner),
        saver.timed(last).history,
        resumed.history.total_seconds,
        last.history.step < plan.steps,
        _weights(last.state),
        validation,
        logits,
    )


def remake_model(
    setup: Setup, run: Run, cache: TrialCache, best_epoch: int, temperature: float
) -> None:
    """Write a finished run's `model/` again from its checkpoints. Nothing is trained or scored.

    Raises `CifarJaxError` if no checkpoint holds the weights of `best_epoch`.
    """
    fresh = _initial_state(setup, _engine(setup, cache))
    with Checkpoints(run.checkpoints) as checkpoints:
        last = checkpoints.restore(fresh)
    if last is None or last.history.best_epoch != best_epoch:
        raise CifarJaxError(
            f"{run.model} is missing or damaged, and no checkpoint holds its weights; restore "
            "it from a copy, or train again in a new --workdir"
        )
    weights, model = (
        weights_of(last.best, last.state.statistics),
        _untrained_model(setup, fresh, cache),
    )
    replace(model, weights=weights, temperature=temperature).save(run.model)
    notice(f"{run.model} was missing or damaged, and is made again from the checkpoints")


def trained_on(setup: Setup, cache: TrialCache) -> TrainedOn:
    """What the weights will have seen once they are trained."""
    train = setup.dataset.splits["train"]
    return cache.trained_on.get(train, lambda: TrainedOn.of(train)) + setup.start.trained_on


def _engine(setup: Setup, cache: TrialCache) -> Engine:
    """A new seed or fold needs no new engine, and so no compiling."""
    config, network = setup.config, setup.network
    settings = config.augment, config.optimizer, config.train, config.data.normalize
    engine = cache.engine.get(
        (network, setup.objective, setup.plan, settings),
        lambda: Engine(config, network.structure, setup.objective, setup.plan),
    )
    engine.compile_seconds = 0.0  # It counts those of this run.
    return engine


def _runner(setup: Setup, model: SavedModel, cache: TrialCache) -> Runner:
    network = setup.network
    name = model.computation if network.built_in_name else None
    runner = cache.runner.get(
        (network, model.computation),
        lambda: Runner(network.program.logits, model.image_shape, network.structure.flops, name),
    )
    runner.compile_seconds = 0.0
    return runner


def _initial_state(setup: Setup, engine: Engine) -> TrainState:
    config, train = setup.config, setup.dataset.splits["train"]
    statistics = setup.start.statistics or pixel_statistics(train, config.data.normalize)
    return engine.initial_state(config.seed, train, statistics, setup.pretrained)


def _untrained_model(setup: Setup, state: TrainState, cache: TrialCache) -> SavedModel:
    dataset, network, options = setup.dataset, setup.network, setup.config.model
    name, weights, seen = network.built_in_name, _weights(state), trained_on(setup, cache)
    programs: dict[str, bytes] = {}
    if name is None:  # A user's network is stored as a program, so that opening it runs no Python.
        programs = cache.stablehlo.get(
            (network, state.statistics["mean"].shape),
            lambda: stablehlo.serialize(network.program, weights, dataset.image_shape),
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


def _weights(state: TrainState) -> Weights:
    return weights_of(state.variables, state.statistics)


def _loss_and_accuracy(runner: Runner, weights: Weights, split: Split) -> tuple[float, float]:
    """The cross-entropy and the accuracy, with no test-time views. Each host scores a share."""

    def loss_and_hit(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not np.isfinite(logits).all():
            return np.full(len(labels), np.nan), np.full(len(labels), np.nan)
        losses = -log_probabilities(logits)[np.arange(len(labels)), labels]
        return losses, logits.argmax(axis=1) == labels

    share, placed = split.take(hosts.own_share()), DeviceWeights(weights)
    parts, start = [[np.zeros(0), np.zeros(0)]], 0
    for images in runner.blocks(share, int(split.labels.max()) + 1, "validating"):
        labels, start = share.labels[start : start + len(images)], start + len(images)
        parts.append(per_image(loss_and_hit, runner(placed, images), labels))
    sums = [float(np.concatenate(column).sum()) for column in zip(*parts, strict=True)]
    loss, accuracy = np.sum(hosts.exchange(sums), axis=0) / len(split)
    return float(loss), float(accuracy)


def _divergence(config: Config, history: History) -> CifarJaxError:
    kept = f"; the best model so far, from epoch {history.best_epoch}, is saved"
    return CifarJaxError(
        f"training diverged in epoch {len(history.epochs) + 1}: the loss or the weights are no "
        f"longer finite. Try "
        f"--config.optimizer.learning_rate={config.optimizer.learning_rate / 10:.3g} or "
        f"--config.optimizer.clip_norm=1{kept if history.best_epoch else ''}"
    )
