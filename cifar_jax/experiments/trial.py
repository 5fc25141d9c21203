"""One trial, from a set-up to a finished run folder. `train` runs one, and `sweep` runs many."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import jax

from cifar_jax.console import notice
from cifar_jax.devices import hosts
from cifar_jax.devices.memory import kept_memory
from cifar_jax.errors import CifarJaxError
from cifar_jax.evaluation.assessment import assess
from cifar_jax.files import read_json, write_json
from cifar_jax.inference.saved_model import is_whole
from cifar_jax.reports.build import build_report
from cifar_jax.reports.facts import read_metrics
from cifar_jax.runs.folder import Run
from cifar_jax.runs.identity import claimed
from cifar_jax.runs.records import to_json
from cifar_jax.training.fitted import Fitted, trained_on
from cifar_jax.training.probe import fit_probe
from cifar_jax.training.provenance import record_provenance
from cifar_jax.training.setup import Setup, TrialCache, set_up


def run_trial(
    setup: Setup, run: Run, cache: TrialCache, started: float, report: bool = True
) -> dict[str, Any]:
    """Do whatever the run still lacks, and return what its metrics.json holds.

    `started` is the `time.perf_counter()` from which the run's total time counts.
    """
    with ExitStack() as stack, kept_memory(), _memory_advice():
        folder = hosts.on_leader(_Folder(run, cache, stack))
        folder.claim(setup)
        if folder.is_finished():
            notice("this run is finished already")
            folder.record_location(setup)
            if not folder.has_whole_model():
                folder.remake_model(_at_size(setup, folder.image_shape(), cache))
        else:
            setup = _at_size(setup, folder.image_shape(), cache)
            folder.begin(setup)
            folder.assess(setup, _fit(setup, run, cache), started)
        if report:
            folder.build_report()
        return folder.metrics()


@dataclass(frozen=True)
class _Folder:
    """What a trial does with its run folder.

    Of several hosts, only the leader has that folder. These steps are methods of one object so
    that `hosts.on_leader` can wrap them all at once.
    """

    run: Run
    cache: TrialCache
    stack: ExitStack

    def claim(self, setup: Setup) -> None:
        self.stack.enter_context(claimed(self.run, setup.identity))

    def is_finished(self) -> bool:
        return self.run.metrics.exists()

    def has_whole_model(self) -> bool:
        return is_whole(self.run.model)

    def image_shape(self) -> list[int] | None:
        return read_json(self.run.data)["image_shape"] if self.run.data.exists() else None

    def metrics(self) -> dict[str, Any]:
        return to_json(read_metrics(self.run))

    def record_location(self, setup: Setup) -> None:
        """The data may have moved, and the other commands must still find it."""
        recorded, location = read_json(self.run.data), setup.dataset.facts.get("location")
        if location != recorded.get("location"):
            write_json(self.run.data, recorded | {"location": location})

    def remake_model(self, setup: Setup) -> None:
        if setup.config.train.is_probe:
            notice(f"{self.run.model} is missing or damaged, so its head is fitted again")
            fit_probe(setup, self.run, self.cache)
            return
        from cifar_jax.training.fit import remake_model

        metrics = read_metrics(self.run)
        remake_model(setup, self.run, self.cache, metrics.best_epoch, metrics.temperature)

    def begin(self, setup: Setup) -> None:
        self.run.report.unlink(missing_ok=True)  # It would show an earlier training's figures.
        record_provenance(setup, trained_on(setup, self.cache), self.run)

    def assess(self, setup: Setup, fitted: Fitted, started: float) -> None:
        assess(setup, fitted, self.run, started)

    def build_report(self) -> None:
        if not self.run.report.exists():
            build_report(self.run)


def _fit(setup: Setup, run: Run, cache: TrialCache) -> Fitted:
    if setup.config.train.is_probe:
        return fit_probe(setup, run, cache)
    from cifar_jax.training.fit import fit  # The loop's libraries take seconds to import.

    return fit(setup, run, cache)


def _at_size(setup: Setup, shape: list[int] | None, cache: TrialCache) -> Setup:
    """The set-up at a resumed run's own image size, since the default depends on the hardware."""
    if not shape or tuple(shape) == setup.dataset.image_shape:
        return setup
    config = copy.deepcopy(setup.requested)
    config.data.image_size = tuple(shape[:2])
    return set_up(config, cache)


@contextmanager
def _memory_advice() -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise CifarJaxError(
            "out of memory; divide each batch into microbatches with --config.train.accumulate=4 "
            "or more, or lower train.batch_size or data.image_size"
        ) from error
