"""Where the figures of training go: to the terminal, to history.csv and to TensorBoard."""

import importlib
import statistics
import sys
import time
import types
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import clu
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from cifar_jax.console import notice, progress
from cifar_jax.devices import hardware
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import writing
from cifar_jax.runs.folder import Run
from cifar_jax.training.engine import Engine
from cifar_jax.training.history import COLUMNS, Epoch, write_history

LONG_SECONDS = 20 * 60  # A CPU run that will take longer is told of a quicker recipe.
QUIET_SECONDS = 2.0  # Quicker epochs do not each get a line.


class ProgressMeter:
    """Times the training steps, draws the progress bar, and prints a line for an epoch."""

    def __init__(self, engine: Engine, first_step: int) -> None:
        self._engine, self._plan = engine, engine.plan
        self._bar = progress(
            total=self._plan.steps, initial=first_step, unit=" steps", smoothing=0.05
        )
        self._seconds = self._seconds_at_last_line = 0.0
        self._paces: deque[float] = deque(maxlen=25)  # seconds a step, in the latest dispatches
        self._steps_left = self._plan.steps - first_step
        self._may_advise = not hardware.on_accelerator()
        self.restart_clock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.clear()  # A notice may have drawn it before its delay was over.
        self._bar.close()

    def restart_clock(self) -> None:
        """Leave the time until now, such as that of validation, out of the next steps' time."""
        self._started = self._clock()

    def advance(self, steps: int) -> float:
        """Count so many steps as done, and return the seconds that they took."""
        seconds = self._clock() - self._started
        self._bar.update(steps)
        self._steps_left -= steps
        self._seconds += seconds
        self._paces.append(seconds / steps)
        if self._may_advise and self._seconds > 10 and len(self._paces) > 2:
            self._may_advise = False
            if self._seconds_left() > LONG_SECONDS:
                notice(
                    f"this needs about {self._seconds_left() / 60:.0f} more minutes on this CPU; "
                    "--config=fast trains an accurate model much sooner"
                )
        return seconds

    def show(self, epoch: Epoch) -> None:
        """Print the epoch's figures, unless the last line has only just appeared."""
        if self._steps_left and self._seconds - self._seconds_at_last_line < QUIET_SECONDS:
            return
        self._seconds_at_last_line = self._seconds
        parts = [
            f"epoch {epoch.epoch}/{self._plan.epochs}",
            f"train {epoch.train_accuracy:.2%} (loss {epoch.train_loss:.3f})",
        ]
        if epoch.val_loss is not None:
            parts.append(f"validation {epoch.val_accuracy:.2%} (loss {epoch.val_loss:.3f})")
        images = self._plan.steps_per_epoch * self._plan.batch_size
        parts.append(f"{images / max(epoch.seconds, 1e-9):,.0f} images/s")
        notice("  ".join([*parts, f"{tqdm.format_interval(self._seconds_left())} left"]))

    def _clock(self) -> float:
        """A clock that stands still while the engine compiles."""
        return time.perf_counter() - self._engine.compile_seconds

    def _seconds_left(self) -> float:
        """By the median, since the first dispatch pays for memory and connections."""
        return self._steps_left * statistics.median_low(self._paces)


def _clu_metric_writers() -> Any:
    """clu's writers, without the TensorFlow that one of them imports and that we do not use.

    An empty module takes that writer's place during the import. It is then removed again, so the
    program's own `import clu.metric_writers` gives the real thing.
    """
    package = "clu.metric_writers"
    if package in sys.modules:
        return sys.modules[package]
    empty = types.ModuleType(f"{package}.summary_writer")
    vars(empty)["SummaryWriter"] = None
    sys.modules[empty.__name__] = empty
    try:
        return importlib.import_module(package)
    finally:
        for name in [name for name in sys.modules if name.startswith(package)]:
            del sys.modules[name]
        vars(clu).pop("metric_writers", None)


metric_writers = _clu_metric_writers()


class EventWriter(metric_writers.LoggingWriter):  # type: ignore[name-defined]
    """A clu writer whose scalars go straight to a new TensorBoard file; the rest go to the log."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._append(file_version="brain.Event:2")

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append(step=step, summary=Summary(value=values))

    def _append(self, **fields: Any) -> None:
        with writing(self._path), self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


class HistoryWriter:
    """Writes history.csv and TensorBoard's file. A resumed run writes both anew."""

    def __init__(self, run: Run, epochs: Sequence[Epoch]) -> None:
        for old in run.tensorboard.glob("events.out.tfevents.[0-9]*." + "[0-9]" * 6):
            with suppress(PermissionError):  # on Windows, while TensorBoard reads it
                old.unlink()
        self._run, self._events, self._written = run, EventWriter(run.tensorboard), 0
        self.update(epochs)

    def update(self, epochs: Sequence[Epoch]) -> None:
        """Write history.csv anew, and give TensorBoard the epochs that it lacks."""
        try:
            write_history(self._run.history, epochs)
        except CifarJaxError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            # Training goes on, and the next epoch writes the whole file again.
            notice(f"{error}; if it is open in a spreadsheet, close it")
        for epoch in epochs[self._written :]:
            figures = {name: getattr(epoch, name) for name in COLUMNS[1:]}
            scalars = {name: value for name, value in figures.items() if value is not None}
            metric_writers.write_values(self._events, epoch.epoch, scalars)
        self._written = len(epochs)
