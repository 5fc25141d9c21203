"""From a config and a data set to a calibrated classifier. The test split is not looked at."""

import copy
import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.devices import hosts
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import read_json
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.module_program import weights_of
from cifar_jax.inference.program import Weights
from cifar_jax.inference.runner import Runner
from cifar_jax.inference.saved_model import SavedModel, Unfinished
from cifar_jax.run import Run
from cifar_jax.training.checkpoints import Checkpoints, Snapshot
from cifar_jax.training.engine import Engine
from cifar_jax.training.history import History
from cifar_jax.training.loop import Loop
from cifar_jax.training.records import records_of
from cifar_jax.training.state import TrainState
from cifar_jax.training.validation import validation_scores
from cifar_jax.workflows.memo import Memo
from cifar_jax.workflows.setup import Setup, set_up


@dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    history: History
    earlier_seconds: float  # spent by the processes before this one
    stopped_early: bool
    last_weights: Weights
    validation: Split | None  # without the images that the model has trained on
    validation_logits: tuple[np.ndarray, np.ndarray] | None  # with the views, and without


def fit(config: ConfigDict, dataset: Dataset, folder: Path) -> Classifier:
    """Just the model, for work that needs no test figure and no report."""
    return fit_network(set_up(config, Memo(), dataset), Run(folder)).classifier


def fit_network(setup: Setup, run: Run) -> Fitted:
    dataset, network, train = setup.dataset, setup.network, setup.dataset.splits["train"]
    config = _decided(setup, train)
    engine = Engine(config, network.structure, train, len(dataset.classes))
    engine.compiled = setup.memo("steps", (network, engine.signature), dict[Any, Any])
    state = engine.initial_state(setup.given, setup.start.statistics)
    model = _untrained_model(setup, config.eval.tta, state)  # a network must be fit to save first
    runner = _runner(setup, model)
    validation = dataset.splits.get("validation")
    validation = validation and (validation.unseen() or validation)  # as `score_split` takes it
    if config.train.patience and not validation:
        notice("train.patience has no effect without a validation split")
    validate = functools.partial(validation_scores, runner, validation) if validation else None
    notice(f"{network.structure.parameters:,} parameters; {len(train):,} images; {engine.plan}")

    def save_best_so_far(snapshot: Snapshot) -> None:
        mark = Unfinished(snapshot.history.best_epoch, engine.plan.epochs)
        replace(model, weights=_best_weights(snapshot), unfinished=mark).save(run.model)

    with records_of(run, state, save_best_so_far) as records:
        loop = Loop(engine, validate, records)
        earlier_seconds = loop.history.total_seconds
        loop.run(train)
        if loop.best is None:
            raise _divergence(config, loop.history)
        model, logits = replace(model, weights=weights_of(loop.best, state.statistics)), None
        if loop.diverged:
            model = replace(
                model, unfinished=Unfinished(loop.history.best_epoch, engine.plan.epochs)
            )
        if validation:
            logits = Classifier(model, runner).split_logits(validation)
            model = replace(model, temperature=fit_temperature(logits[0], validation.labels))
        hosts.on_leader(lambda: model.save(run.model))
        records.wait()
    if loop.diverged:
        raise _divergence(config, loop.history)
    return Fitted(
        Classifier(model, runner),
        loop.history,
        earlier_seconds,
        loop.history.step < engine.plan.steps,
        _weights(loop.on_host()),
        validation,
        logits,
    )


def remake_model(setup: Setup, run: Run) -> None:
    """Write a finished run's `model/` again from its checkpoints. Nothing is trained or scored.

    Raises `CifarJaxError` if no checkpoint holds the weights that metrics.json was measured with.
    """
    train = setup.dataset.splits["train"]
    engine = Engine(
        _decided(setup, train), setup.network.structure, train, len(setup.dataset.classes)
    )
    state = engine.initial_state(setup.given, setup.start.statistics)

    def remake() -> None:
        metrics = read_json(run.metrics)
        with Checkpoints(run.checkpoints) as checkpoints:
            snapshot = checkpoints.restore(state)
        if snapshot is None or snapshot.history.best_epoch != metrics["best_epoch"]:
            raise CifarJaxError(
                f"{run.model} is missing or damaged, and no checkpoint holds its weights; restore "
                "it from a copy, or train again in a new --workdir"
            )
        model = _untrained_model(setup, metrics["views"], state)
        weights = _best_weights(snapshot)
        replace(model, weights=weights, temperature=metrics["temperature"]).save(run.model)
        notice(f"{run.model} was missing or damaged, and is made again from the checkpoints")

    hosts.on_leader(remake)


def _runner(setup: Setup, model: SavedModel) -> Runner:
    network, name = setup.network, model.computation if setup.network.built_in_name else None
    runner = setup.memo(
        "runner",
        (network, model.computation),
        lambda: Runner(network.program.logits, model.image_shape, network.structure.flops, name),
    )
    runner.compile_seconds = 0.0
    return runner


def _untrained_model(setup: Setup, views: str, state: TrainState) -> SavedModel:
    dataset, network, options = setup.dataset, setup.network, setup.config.model
    name, program = network.built_in_name, network.program
    described = {
        "name": name or type(network.module).__name__,
        "args": options.args.to_dict() if name else {},
        "dropout": options.dropout,
        "flops": network.structure.flops,
        "has_feature_map": program.feature_gradients is not None,
    }
    shape, trained_on = state.statistics["mean"].shape, setup.trained_on

    def serialized() -> dict[str, bytes]:
        return stablehlo.serialize(program, _weights(state), dataset.image_shape)

    return SavedModel(
        dataset.classes,
        dataset.image_shape,
        dataset.resize,
        described,
        views,
        temperature=1.0,
        weights=_weights(state),
        trained_on=trained_on.hashes,
        sketches=trained_on.sketches,
        value_range=dataset.value_range,
        stablehlo={} if name else setup.memo("stablehlo", (network, shape), serialized),
    )


def _weights(state: TrainState) -> Weights:
    return weights_of(state.variables, state.statistics)


def _best_weights(snapshot: Snapshot) -> Weights:
    return weights_of(snapshot.best, snapshot.state.statistics)


def _decided(setup: Setup, train: Split) -> ConfigDict:
    """The config with its choices about mirroring made, and `eval.tta` as the views' name."""
    config = copy.deepcopy(setup.config)
    if config.augment.flip == "auto":
        from cifar_jax.data.augment.symmetry import mirror_is_safe

        true = setup.dataset.true_labels  # or label noise would decide this too
        judged = train if true is None else replace(train, labels=true)
        safe = setup.memo("mirror", train, lambda: mirror_is_safe(judged))
        config.augment.flip = hosts.exchange(safe)[0] and "alternating"
        if not config.augment.flip:
            notice("no mirroring: it seems to change these images' class (augment.flip)")
    names = {False: "plain", True: "flip", "auto": "flip" if config.augment.flip else "plain"}
    config.eval.tta = names.get(config.eval.tta, config.eval.tta)
    if config.eval.tta != "plain" and not config.augment.flip:
        notice("eval.tta adds mirror images, which training never shows; that can cost accuracy")
    return config


def _divergence(config: ConfigDict, history: History) -> CifarJaxError:
    kept = (
        f"; the best model so far, from epoch {history.best_epoch}, is saved"
        if history.best_epoch
        else ""
    )
    return CifarJaxError(
        f"training diverged in epoch {len(history.epochs) + 1}: the loss is no longer finite. Try "
        f"--config.optimizer.learning_rate={config.optimizer.learning_rate / 10:.3g} or "
        f"--config.optimizer.clip_norm=1{kept}"
    )
