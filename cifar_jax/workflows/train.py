"""`train`: load, claim the run folder, fit, test once, report."""

import copy
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cifar_jax.config import ConfigDict, checked
from cifar_jax.console import notice
from cifar_jax.data.loading import load_dataset
from cifar_jax.devices import hardware
from cifar_jax.devices.memory import kept_memory
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import read_json, write_json
from cifar_jax.inference.classifier import Classifier
from cifar_jax.reports.build import build_report
from cifar_jax.run import Run
from cifar_jax.workflows import scoring
from cifar_jax.workflows.fit import Fitted, fit_network
from cifar_jax.workflows.identity import Identity, claimed
from cifar_jax.workflows.provenance import describe_data, describe_environment
from cifar_jax.workflows.setup import Setup, set_up

TRAINING_SAMPLE = 1000  # images that show how well the training split is fitted


@dataclass(frozen=True)
class Result:
    """A finished run. It can stand wherever the path of its folder can."""

    workdir: Path
    metrics: dict[str, Any]  # as in metrics.json

    def __fspath__(self) -> str:
        return str(self.workdir)


def train(config: ConfigDict, workdir: str | os.PathLike[str] | None = None) -> Result:
    """Train in `workdir`, by default under `runs/`. Called again, it resumes or does nothing."""
    started = time.perf_counter()
    config = checked(config)
    setup = set_up(config, lambda data: load_dataset(data, hardware.on_accelerator()))
    identity = Identity.of(config, setup.dataset, setup.network.source_hash, setup.start.digest)
    run = Run(Path(workdir).expanduser() if workdir else identity.default_folder())

    with claimed(run, identity), kept_memory(), _memory_advice():
        notice(f"run folder: {run.root}")
        if run.metrics.exists():
            notice("this run is finished already")
        else:
            setup = _at_recorded_size(setup, run)
            write_json(run.data, describe_data(setup.config, setup.dataset))
            write_json(run.environment, describe_environment(config))
            _assess(setup, fit_network(setup, run), run, started)
        if not run.report.exists():
            build_report(run)
    return Result(run.root, read_json(run.metrics))


@contextmanager
def _memory_advice() -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise CifarJaxError("out of memory; lower train.batch_size or data.image_size") from error


def _at_recorded_size(setup: Setup, run: Run) -> Setup:
    """The size for photos depends on the hardware, and a resumed run must keep its first."""
    shape = run.data.exists() and tuple(read_json(run.data)["image_shape"])
    if not shape or shape == setup.dataset.image_shape:
        return setup
    config = copy.deepcopy(setup.config)
    config.data.image_size = shape[:2]
    return set_up(config, load_dataset)


def _assess(setup: Setup, fitted: Fitted, run: Run, started: float) -> None:
    """Score each split once. metrics.json comes last, and marks the run as finished."""
    config, dataset, network = setup.config, setup.dataset, setup.network
    classifier, history, splits = fitted.classifier, fitted.history, dict(dataset.splits)
    sample = np.random.default_rng(0).permutation(len(splits["train"]))[:TRAINING_SAMPLE]
    splits["train"] = splits["train"].take(np.sort(sample))
    if not config.eval.test:
        splits.pop("test", None)
    known = {"validation": fitted.validation_logits}
    scored = {
        name: scoring.score_split(classifier, name, split, known.get(name))
        for name, split in splits.items()
    }
    scoring.record(run, classifier, scored)
    write_json(run.analysis / "network.json", network.structure.summary())
    metrics = {
        "parameters": network.structure.parameters,
        "best_epoch": history.best_epoch,
        "epochs": len(history.epochs),
        "stopped_early": fitted.stopped_early,
        "temperature": classifier.temperature,
        "views": classifier.model.views,
        "latency_ms": _latency_ms(classifier, splits["train"].images(slice(1))),
        "seconds": {
            "total": fitted.earlier_seconds + time.perf_counter() - started,
            "compile": history.compile_seconds + classifier.runner.compile_seconds,
            "train": sum(row["seconds"] for row in history.epochs),
        },
    }
    names = ("train", "validation", "test")
    write_json(
        run.metrics,
        metrics | {name: scored[name].metrics if name in scored else None for name in names},
    )


def _latency_ms(classifier: Classifier, image: np.ndarray) -> float:
    """The median for one image on its own, with all its views."""
    times = []
    for _ in range(7):
        started = time.perf_counter()
        classifier.logits(image)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
