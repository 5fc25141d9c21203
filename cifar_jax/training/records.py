"""All that the loop keeps on disk. On several hosts, the leader keeps it for them all."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cifar_jax.devices import hosts
from cifar_jax.run import Run
from cifar_jax.training.checkpoints import Checkpoints, Snapshot
from cifar_jax.training.history import History
from cifar_jax.training.state import TrainState
from cifar_jax.training.writers import HistoryWriter

SaveModel = Callable[[Snapshot], None]  # writes the snapshot's best weights as a usable model


class Records:
    def __init__(
        self, run: Run, stack: ExitStack, fresh: TrainState, save_model: SaveModel
    ) -> None:
        """`start` is where training goes on from: the latest checkpoint, or else `fresh`."""
        self._save_model, self._model_epoch = save_model, 0
        start = Snapshot(fresh, History(), fresh.variables)
        with hosts.failing_together():
            if hosts.is_leader():
                self._checkpoints = stack.enter_context(Checkpoints(run.checkpoints))
                start = self._checkpoints.restore(fresh) or start
                self._writer = HistoryWriter(run, start.history.epochs)
                self._keep_model_current(start)
        state, best = hosts.from_leader((start.state, start.best))
        history = History(**hosts.exchange(dataclasses.asdict(start.history))[0])
        self.start = Snapshot(state, history, best)

    def save(self, snapshot: Snapshot) -> None:
        """Start a checkpoint, and write the model if the best epoch has changed."""
        hosts.on_leader(lambda: self._checkpoints.save(snapshot))
        hosts.on_leader(lambda: self._keep_model_current(snapshot))

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        hosts.on_leader(lambda: self._writer.update(epochs))

    def wait(self) -> None:
        """Until every save is whole."""
        hosts.on_leader(lambda: self._checkpoints.wait())

    def _keep_model_current(self, snapshot: Snapshot) -> None:
        if snapshot.history.best_epoch != self._model_epoch:
            self._save_model(snapshot)
            self._model_epoch = snapshot.history.best_epoch


@contextmanager
def records_of(run: Run, fresh: TrainState, save_model: SaveModel) -> Iterator[Records]:
    with ExitStack() as stack:
        yield Records(run, stack, fresh, save_model)
