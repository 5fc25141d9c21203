"""The training loop. It gets the training split and a way to validate, never the test split."""

import math
from collections.abc import Callable
from contextlib import closing

import jax
import numpy as np

from cifar_jax.config import Config
from cifar_jax.data.dataset import Split
from cifar_jax.data.pipeline import training_batches
from cifar_jax.training.checkpoints import Checkpoint
from cifar_jax.training.engine import Engine, to_host
from cifar_jax.training.history import Epoch, History
from cifar_jax.training.logging import ProgressMeter
from cifar_jax.training.saving import Saver
from cifar_jax.training.state import TrainState

Validate = Callable[[TrainState], tuple[float, float] | tuple[None, None]]  # the loss and accuracy


class Diverged(Exception):
    """The loss or the weights are no longer finite."""

    def __init__(self, history: History) -> None:
        self.history = history


def train_loop(
    config: Config,
    engine: Engine,
    train: Split,
    validate: Validate,
    saver: Saver,
    resumed: Checkpoint,
) -> Checkpoint:
    """Train until the last epoch, until patience runs out, or until asked to stop.

    `resumed` is the checkpoint to go on from, which for a new run is the state at step 0.

    Returns the last state, with the history and the best epoch's weights. Raises `Diverged`.
    """
    state, history, best = engine.to_devices(resumed.state), resumed.history, resumed.best
    dispatches = engine.plan.dispatches(history.step, engine.steps_per_dispatch)
    pipeline = training_batches(
        train, config, dispatches, engine.steps_per_dispatch, engine.placement
    )

    with closing(pipeline), ProgressMeter(engine, history.step) as meter:
        for steps, batches in pipeline:
            state, loss = engine.train_steps(state, batches, steps)
            history = history.after(steps, meter.advance(len(steps)))
            if not math.isfinite(loss):
                raise Diverged(history)

            if engine.plan.ends_epoch(steps):
                state = engine.recalibrate_batch_norm(state, history.step, train, config.seed)
                on_host = to_host(state)
                epoch = _epoch(on_host, validate, engine.learning_rates[len(history.epochs)])
                if not _is_finite((on_host.variables, epoch.val_loss)):
                    raise Diverged(history)
                history = history.with_epoch(epoch, config.train.monitor)
                if history.best_step == history.step:
                    best = on_host.variables
                    saver.keep_best(Checkpoint(on_host, history, best))
                saver.write_history(history)
                meter.show(history.epochs[-1])

            should_stop, should_save = saver.poll()
            if should_stop or history.out_of_patience(config.train.patience):
                break
            if should_save:
                saver.save(Checkpoint(to_host(state), history, best))
            meter.restart_clock()

    return Checkpoint(to_host(state), history, best)


def _epoch(state: TrainState, validate: Validate, learning_rate: float) -> Epoch:
    means = state.metrics.compute()
    val_loss, val_accuracy = validate(state)
    return Epoch(
        float(means["loss"]), float(means["accuracy"]), val_loss, val_accuracy, learning_rate
    )


def _is_finite(arrays: object) -> bool:
    return all(np.isfinite(array).all() for array in jax.tree.leaves(arrays))
