"""From a set-up to a trained, calibrated and saved model. The test split is not looked at."""

from dataclasses import replace

import numpy as np

from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.config import Config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split, pixel_statistics
from cifar_jax.devices import hosts
from cifar_jax.errors import CifarJaxError
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.forward import weights_of
from cifar_jax.inference.logit_tables import per_image
from cifar_jax.inference.runner import DeviceWeights, Runner, Weights
from cifar_jax.inference.saved_model import SavedModel, Unfinished
from cifar_jax.runs.folder import Run
from cifar_jax.training.checkpoints import Checkpoint, Checkpoints
from cifar_jax.training.engine import Engine
from cifar_jax.training.familiar import with_novelty
from cifar_jax.training.first_head import with_first_head
from cifar_jax.training.fitted import Fitted, describe_model, loss_and_hit, runner_for
from cifar_jax.training.history import History
from cifar_jax.training.loop import Diverged, train_loop
from cifar_jax.training.saving import saving
from cifar_jax.training.setup import Setup, TrialCache
from cifar_jax.training.state import TrainState


def fit(setup: Setup, run: Run, cache: TrialCache) -> Fitted:
    """Train, or resume from the run's checkpoints, and save the best epoch as the run's model.

    Raises `Interrupted` after a signal, and `CifarJaxError` if training diverges.
    """
    config, plan, train = setup.config, setup.plan, setup.dataset.splits["train"]
    engine = _engine(setup, cache)
    fresh = _initial_state(setup, engine)
    model = describe_model(
        setup, _weights(fresh), cache
    )  # made now, to learn early if it cannot be saved
    runner = runner_for(setup, model, cache)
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
        model = with_novelty(model, setup)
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
        describe_model(setup, _weights(fresh), cache),
    )
    with_novelty(replace(model, weights=weights, temperature=temperature), setup).save(run.model)
    notice(f"{run.model} was missing or damaged, and is made again from the checkpoints")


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


def _initial_state(setup: Setup, engine: Engine) -> TrainState:
    config, train = setup.config, setup.dataset.splits["train"]
    statistics = setup.start.statistics or pixel_statistics(train, config.data.normalize)
    return engine.initial_state(config.seed, train, statistics, with_first_head(setup, statistics))


def _weights(state: TrainState) -> Weights:
    return weights_of(state.variables, state.statistics)


def _loss_and_accuracy(runner: Runner, weights: Weights, split: Split) -> tuple[float, float]:
    """The cross-entropy and the accuracy, with no test-time views. Each host scores a share."""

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
