"""When the loop saves, and what: checkpoints, the history, and the best model so far.

On several hosts only the first, the leader, has the run folder, and all must stop at the same step.
That is settled here, so the loop reads as it would for one process.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import msgspec
import numpy as np

from cifar_jax.devices import hosts
from cifar_jax.errors import Interrupted
from cifar_jax.interrupts import stop_requests
from cifar_jax.runs.folder import Run
from cifar_jax.training.checkpoints import Checkpoint, Checkpoints
from cifar_jax.training.engine import Engine
from cifar_jax.training.history import History
from cifar_jax.training.logging import HistoryWriter
from cifar_jax.training.state import TrainState

SaveModel = Callable[[Checkpoint], None]  # writes a checkpoint's best weights as a usable model


class Saver:
    """Decides when to save. Make one with `saving`."""

    def __init__(
        self, files: "_Files", engine: Engine, resumed: Checkpoint, seconds: float
    ) -> None:
        self.resumed = resumed  # where training goes on from
        self._files, self._engine, self._seconds = files, engine, seconds
        self._started = self._saved_at = time.perf_counter()
        self._unsaved_best: Checkpoint | None = None
        self._stop = threading.Event()

    def keep_best(self, checkpoint: Checkpoint) -> None:
        """Hold a new best epoch until the next save, since quick epochs would outrun the disk."""
        self._unsaved_best = self.timed(checkpoint)

    def write_history(self, history: History) -> None:
        self._files.write_history(history)

    def poll(self) -> tuple[bool, bool]:
        """Whether to stop, and whether a checkpoint is due. All hosts get the same answers."""
        is_due = time.perf_counter() - self._saved_at >= self._seconds
        should_stop, is_due = np.any(hosts.exchange([self._stop.is_set(), is_due]), axis=0).tolist()
        return should_stop, is_due

    def save_best(self) -> None:
        """Start to write the best epoch, unless it is written already."""
        if self._unsaved_best:
            self._files.save(self._unsaved_best)
            self._unsaved_best = None

    def save(self, checkpoint: Checkpoint) -> None:
        """Start to write the best epoch, and then this checkpoint."""
        self.save_best()
        self._files.save(self.timed(checkpoint))
        self._saved_at = time.perf_counter()

    def timed(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint, with this process's seconds added to those of earlier ones."""
        before = self.resumed.history
        history = replace(
            checkpoint.history,
            compile_seconds=before.compile_seconds + self._engine.compile_seconds,
            total_seconds=before.total_seconds + time.perf_counter() - self._started,
        )
        return replace(checkpoint, history=history)

    @contextmanager
    def answering_signals(self) -> Iterator[None]:
        """In the block, Ctrl-C and SIGTERM ask for a stop. After it, that raises `Interrupted`."""
        with stop_requests() as self._stop:
            yield
        if any(hosts.exchange(self._stop.is_set())):
            self._files.wait()
            step = self._files.saved_step()
            raise Interrupted(f"stopped and saved at step {step:,}; the same command resumes")


@contextmanager
def saving(
    run: Run, engine: Engine, fresh: TrainState, save_model: SaveModel, seconds: float
) -> Iterator[Saver]:
    """A saver that starts from the run's latest checkpoint, or else from the `fresh` state.

    It saves about every so many `seconds`. Leaving the block waits until every save is whole.
    """
    with ExitStack() as stack:
        own = _Files(run, Checkpoint(fresh, History(), fresh.variables), save_model, stack)
        files = hosts.on_leader(own)
        files.open()
        state, best = hosts.from_leader((own.resumed.state, own.resumed.best))
        history = msgspec.convert(
            hosts.exchange(msgspec.to_builtins(own.resumed.history))[0], History
        )
        yield Saver(files, engine, Checkpoint(state, history, best), seconds)
        files.wait()


class _Files:
    """The loop's files in the run folder. Only the leader's methods ever run."""

    def __init__(
        self, run: Run, resumed: Checkpoint, save_model: SaveModel, stack: ExitStack
    ) -> None:
        self.resumed, self._run, self._save_model, self._stack = resumed, run, save_model, stack
        self._model_epoch = self._saved_step = 0

    def open(self) -> None:
        self._checkpoints = self._stack.enter_context(Checkpoints(self._run.checkpoints))
        self.resumed = self._checkpoints.restore(self.resumed.state) or self.resumed
        self._writer = HistoryWriter(self._run, self.resumed.history.epochs)
        self._keep_model_current(self.resumed)

    def save(self, checkpoint: Checkpoint) -> None:
        self._checkpoints.save(checkpoint)
        self._keep_model_current(checkpoint)

    def write_history(self, history: History) -> None:
        self._writer.update(history.epochs)

    def wait(self) -> None:
        self._checkpoints.wait()

    def saved_step(self) -> int:
        return self._saved_step

    def _keep_model_current(self, checkpoint: Checkpoint) -> None:
        self._saved_step = checkpoint.history.step
        if checkpoint.history.best_epoch != self._model_epoch:
            self._save_model(checkpoint)
            self._model_epoch = checkpoint.history.best_epoch
