"""From a config and a data set to a calibrated classifier. The test split is not looked at."""

import copy
import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cifar_jax.analysis.calibration import fit_temperature, log_probabilities
from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.errors import CifarJaxError
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.module_program import is_map, module_program, weights_of
from cifar_jax.inference.runner import Runner
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.run import Run
from cifar_jax.training.checkpoints import Checkpoints
from cifar_jax.training.engine import Engine
from cifar_jax.training.history import History
from cifar_jax.training.loop import Loop
from cifar_jax.training.state import TrainState
from cifar_jax.workflows.held_out import unseen
from cifar_jax.workflows.setup import Setup, set_up


@dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    history: History
    earlier_seconds: float  # spent by the processes before this one
    stopped_early: bool
    validation_logits: tuple[np.ndarray, np.ndarray] | None  # with the views, and without


def fit(config: ConfigDict, dataset: Dataset, folder: Path) -> Classifier:
    """Just the model, for work that needs no test figure and no report."""
    return fit_network(set_up(config, lambda _: dataset), Run(folder)).classifier


def fit_network(setup: Setup, run: Run) -> Fitted:
    config, dataset, network, start = setup.config, setup.dataset, setup.network, setup.start
    train, structure = dataset.splits["train"], network.structure
    config = _decided(config, train)
    trained_on = np.union1d(train.hashes, start.trained_on)
    validation = dataset.splits.get("validation")
    validation = validation and unseen(validation, trained_on)

    engine = Engine(config, network.module, structure, train, len(dataset.classes))
    state = engine.initial_state(setup.given, start.statistics)
    has_feature_map = any(is_map(layer["shape"]) for layer in structure.layers)
    program = module_program(network.module, has_feature_map)
    stored = {}
    if not network.built_in_name:  # now, so that a network that cannot be saved is never trained
        stored = stablehlo.serialize(
            program, weights_of(state.variables, state.statistics), dataset.image_shape
        )
    runner = Runner(program.logits, dataset.image_shape, structure.flops)
    plan = engine.plan
    notice(
        f"{structure.parameters:,} parameters; {len(train):,} images in batches of {plan.batch_size}; "
        f"{plan.epochs} epochs of {plan.steps_per_epoch:,} steps"
    )

    with Checkpoints(run.checkpoints) as checkpoints:
        loop = Loop(
            engine,
            state,
            validation and (lambda state: _validate(runner, validation, state)),
            run,
            checkpoints,
        )
        del state  # a resumed run has another
        earlier_seconds = loop.history.total_seconds
        loop.run(train)
        if loop.best is None:
            raise _divergence(config, loop.history)
        model = SavedModel(
            dataset.classes,
            dataset.image_shape,
            dataset.resize,
            {
                "name": network.built_in_name or type(network.module).__name__,
                "args": config.model.args.to_dict() if network.built_in_name else {},
                "dropout": config.model.dropout,
                "flops": structure.flops,
                "has_feature_map": has_feature_map,
            },
            views=config.eval.tta,
            temperature=1.0,
            weights=weights_of(loop.best.state.variables, loop.best.state.statistics),
            trained_on=trained_on,
            stablehlo=stored,
        )
        logits = None
        if validation:
            logits = Classifier(model, runner).split_logits(validation)
            model = dataclasses.replace(
                model, temperature=fit_temperature(logits[0], validation.labels)
            )
        model.save(run.model)
    if loop.diverged:
        raise _divergence(config, loop.history)
    stopped_early = loop.history.step < plan.steps
    return Fitted(Classifier(model, runner), loop.history, earlier_seconds, stopped_early, logits)


def _decided(config: ConfigDict, train: Split) -> ConfigDict:
    """The config with its choices about mirroring made, and `eval.tta` as the views' name."""
    config = copy.deepcopy(config)
    if config.augment.flip == "auto":
        from cifar_jax.data.symmetry import mirror_is_safe

        config.augment.flip = mirror_is_safe(train) and "alternating"
        if not config.augment.flip:
            notice("no mirroring: it seems to change these images' class (augment.flip)")
    names = {False: "plain", True: "flip", "auto": "flip" if config.augment.flip else "plain"}
    config.eval.tta = names.get(config.eval.tta, config.eval.tta)
    return config


def _validate(runner: Runner, split: Split, state: TrainState) -> tuple[float, float]:
    runner.use(weights_of(state.variables, state.statistics))
    logits = np.concatenate([runner(block) for block in runner.blocks(split)])
    if not np.isfinite(logits).all():
        return np.nan, np.nan
    loss = -log_probabilities(logits)[np.arange(len(split)), split.labels].mean()
    return float(loss), float((logits.argmax(axis=1) == split.labels).mean())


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
