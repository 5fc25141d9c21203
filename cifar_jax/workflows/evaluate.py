"""`evaluate`: the metrics of a saved model on one split."""

import os
from typing import Any

from cifar_jax.errors import InputError
from cifar_jax.files import read_json, write_json
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.run import Run
from cifar_jax.workflows import scoring
from cifar_jax.workflows.held_out import whole_split

SPLITS = ("train", "validation", "test", "all")


def evaluate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
) -> dict[str, Any]:
    """On the run's own validation split, unless `data` or `split` names other images."""
    if split not in (None, *SPLITS):
        raise InputError(f"there is no split '{split}'; give one of {', '.join(SPLITS)}")
    folder = Run.open(run)
    classifier = load(folder)
    name, images = whole_split(folder, classifier, split, None if data is None else os.fspath(data))
    scored = scoring.score_split(classifier, name, images)
    if name == "test" and data is None:
        _complete(folder, classifier, scored)
    return {"split": name, **scored.metrics}


def _complete(run: Run, classifier: Classifier, test: scoring.Scored) -> None:
    """A run that left its test pass for later gets it now."""
    if run.metrics.exists() and (metrics := read_json(run.metrics))["test"] is None:
        from cifar_jax.reports.build import build_report

        scoring.record(run, classifier, {"test": test})
        write_json(run.metrics, metrics | {"test": test.metrics})
        build_report(run)
