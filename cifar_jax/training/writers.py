"""Each epoch's figures, to history.csv and, through clu's writer interface, to TensorBoard."""

import importlib
import sys
import time
import types
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import clu
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cifar_jax.console import notice
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import csv_text, write_text, writing
from cifar_jax.run import Run
from cifar_jax.training.history import COLUMNS


def _clu_metric_writers() -> Any:
    """clu's writers, without the TensorFlow that one of them imports and that we do not use.

    A stand-in takes that writer's place. The modules that met it are then forgotten again, so the
    program's own `import clu.metric_writers` gives the real thing.
    """
    package = "clu.metric_writers"
    if package in sys.modules:
        return sys.modules[package]
    stand_in = types.ModuleType(f"{package}.summary_writer")
    vars(stand_in)["SummaryWriter"] = None
    sys.modules[stand_in.__name__] = stand_in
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
    """Starts both records again from the epochs given, so that a resumed run doubles no point."""

    def __init__(self, run: Run, epochs: list[dict[str, Any]]) -> None:
        for old in run.tensorboard.glob("events.out.tfevents.[0-9]*." + "[0-9]" * 6):
            with suppress(PermissionError):  # on Windows, while TensorBoard reads it
                old.unlink()
        self._run, self._events, self._written = run, EventWriter(run.tensorboard), 0
        self.update(epochs)

    def update(self, epochs: list[dict[str, Any]]) -> None:
        rows = ([row[name] for name in COLUMNS] for row in epochs)
        try:
            write_text(self._run.history, csv_text(COLUMNS, rows))
        except CifarJaxError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            notice(
                f"{error}; if it is open in a spreadsheet, close it"
            )  # the next epoch catches up
        for row in epochs[self._written :]:
            scalars = {name: row[name] for name in COLUMNS[1:] if row[name] is not None}
            metric_writers.write_values(self._events, row["epoch"], scalars)
        self._written = len(epochs)
