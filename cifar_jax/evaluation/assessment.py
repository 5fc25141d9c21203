"""After training: score each split once, and write metrics.json, which marks a run as finished."""

import time

import numpy as np

from cifar_jax.evaluation import probes, scoring
from cifar_jax.files import write_json
from cifar_jax.inference.classifier import Classifier
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import Metrics, Seconds, to_json
from cifar_jax.training.fit import Fitted
from cifar_jax.training.setup import Setup

SAMPLE = 1000  # images that show how well the training split is fitted


def assess(setup: Setup, fitted: Fitted, run: Run, started: float) -> None:
    """Score the trained model, and write its results into the run folder.

    `started` is the `time.perf_counter()` from which the run's total time counts.
    """
    config, dataset, network = setup.config, setup.dataset, setup.network
    classifier, history, splits = fitted.classifier, fitted.history, dict(dataset.splits)
    splits["train"] = splits["train"].take(probes.sample(np.arange(len(splits["train"])), SAMPLE))
    if not config.eval.test:
        splits.pop("test", None)
    known = {"validation": fitted.validation_logits}
    scored = {
        name: scoring.score_split(classifier, name, split, known.get(name))
        for name, split in splits.items()
    }
    scoring.record(run, classifier, scored)
    write_json(run.network, network.structure.summary().as_json())
    scores = {name: result.scores for name, result in scored.items()}
    metrics = Metrics(
        convexity=probes.convexity(network, classifier, fitted.validation or splits["train"]),
        label_noise=probes.label_noise(dataset, fitted),
        parameters=network.structure.parameters,
        best_epoch=history.best_epoch,
        epochs=len(history.epochs),
        stopped_early=fitted.stopped_early,
        temperature=classifier.temperature,
        views=classifier.model.views,
        latency_ms=_latency_ms(classifier, splits["train"].images(slice(1))),
        seconds=Seconds(
            total=fitted.earlier_seconds + time.perf_counter() - started,
            compile=history.compile_seconds + classifier.runner.compile_seconds,
            train=sum(epoch.seconds for epoch in history.epochs),
        ),
        caveats=tuple(dataset.facts.get("caveats", ())),
        train=scores["train"],
        validation=scores.get("validation"),
        test=scores.get("test"),
    )
    write_json(run.metrics, to_json(metrics))


def _latency_ms(classifier: Classifier, image: np.ndarray) -> float:
    """The median for one image on its own, with all its views."""
    times = []
    for _ in range(7):
        started = time.perf_counter()
        classifier.logits(image)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
