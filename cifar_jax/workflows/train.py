"""`train`: load, claim the run folder, fit, test once, report."""

import copy
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from cifar_jax.config import ConfigDict, checked
from cifar_jax.console import notice
from cifar_jax.devices import hosts
from cifar_jax.devices.memory import kept_memory
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.files import read_json, write_json
from cifar_jax.inference.saved_model import is_whole
from cifar_jax.reports.build import build_report
from cifar_jax.reports.html import framed
from cifar_jax.run import Run
from cifar_jax.run.workdir import require_run_folder
from cifar_jax.workflows.assess import assess
from cifar_jax.workflows.fit import fit_network, remake_model
from cifar_jax.workflows.held_out import dataset_of_format_1
from cifar_jax.workflows.identity import Identity, claimed
from cifar_jax.workflows.memo import Memo
from cifar_jax.workflows.provenance import record_provenance
from cifar_jax.workflows.setup import Setup, set_up


@dataclass(frozen=True)
class Result:
    """A finished run. It can stand wherever its folder's path can, and a notebook shows it."""

    workdir: Path
    metrics: dict[str, Any]  # as in metrics.json

    def __fspath__(self) -> str:
        return str(self.workdir)

    def _repr_html_(self) -> str:
        return framed(Run(self.workdir).report.read_text("utf-8"))


def train(config: ConfigDict, workdir: str | os.PathLike[str] | None = None) -> Result:
    """Train in `workdir`, by default under `runs/`. Called again, it resumes or does nothing."""
    started = time.perf_counter()
    with hosts.as_one():
        with hosts.failing_together():
            config = checked(config)
            if workdir and hosts.is_leader():
                require_run_folder(Path(workdir).expanduser())
            stored = (
                dataset_of_format_1(Run(Path(workdir).expanduser()), config) if workdir else None
            )
            setup = set_up(config, Memo(), stored)
        identity = Identity.of(config, setup)
        if len(set(hosts.exchange(identity.digest))) > 1:
            raise InputError("the hosts differ in config, data or code; give them all the same")
        run = Run(Path(workdir).expanduser() if workdir else Path("runs", identity.folder_name))
        notice(f"run folder: {run.root}")
        return Result(run.root, finish(setup, identity, run, started))


def finish(
    setup: Setup, identity: Identity, run: Run, started: float, report: bool = True
) -> dict[str, Any]:
    """Do whatever the run still lacks, and give its metrics."""
    with ExitStack() as stack, kept_memory(), _memory_advice():
        hosts.on_leader(lambda: stack.enter_context(claimed(run, identity)))
        if hosts.on_leader(run.metrics.exists):
            notice("this run is finished already")
            hosts.on_leader(lambda: _record_new_location(setup, run))
            if not hosts.on_leader(lambda: is_whole(run.model)):
                remake_model(_at_recorded_size(setup, run), run)
        else:
            setup = _at_recorded_size(setup, run)
            hosts.on_leader(lambda: record_provenance(setup, run))
            fitted = fit_network(setup, run)
            hosts.on_leader(lambda: assess(setup, fitted, run, started))
        hosts.on_leader(lambda: build_report(run) if report and not run.report.exists() else None)
        return hosts.on_leader(lambda: read_json(run.metrics))


def _record_new_location(setup: Setup, run: Run) -> None:
    """So that the other commands find the data, if it has moved."""
    recorded, location = read_json(run.data), setup.dataset.facts.get("location")
    if location != recorded.get("location"):
        write_json(run.data, recorded | {"location": location})


@contextmanager
def _memory_advice() -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise CifarJaxError(
            "out of memory; take each batch in pieces with --config.train.accumulate=4 or more, "
            "or lower train.batch_size or data.image_size"
        ) from error


def _at_recorded_size(setup: Setup, run: Run) -> Setup:
    """The size for photos depends on the hardware, and a resumed run must keep its first."""
    shape = hosts.on_leader(lambda: run.data.exists() and read_json(run.data)["image_shape"])
    if not shape or tuple(shape) == setup.dataset.image_shape:
        return setup
    config = copy.deepcopy(setup.config)
    config.data.image_size = tuple(shape[:2])
    return set_up(config, setup.memo)
