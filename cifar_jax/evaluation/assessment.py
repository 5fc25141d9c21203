"""After training: score each split once, and write metrics.json, which marks a run as finished."""

import time
from dataclasses import replace

import numpy as np

from cifar_jax.evaluation import probes, scoring
from cifar_jax.files import write_json
from cifar_jax.inference.classifier import Classifier
from cifar_jax.reports.wording import listed
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import Metrics, Seconds, to_json
from cifar_jax.training.fitted import Fitted
from cifar_jax.training.setup import Setup

SAMPLE = 1000  # images that show how well the training split is fitted
LATENCY_SECONDS = 0.15
LONE_CLASSES = (
    "Cross-validation cannot measure a class that has only one picture, or one group of related "
    "pictures, and counts its pictures as mistakes. Add pictures of {}, taken apart from those."
)
NO_FOLDS = (
    "There is no cross-validated figure, and the confidence is not calibrated, because no class "
    "has two different pictures. Copies of one picture, and the pictures of one group, count as "
    "one."
)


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
    caveats = list(dataset.facts.get("caveats", ()))
    if folded := fitted.out_of_fold:
        splits["validation"], known["validation"] = folded.split, (folded.logits, folded.logits)
        if folded.lone_classes:
            caveats.append(LONE_CLASSES.format(listed(folded.lone_classes)))
    elif config.train.is_probe and not fitted.validation:
        caveats.append(NO_FOLDS)
    scored = {
        name: scoring.score_split(classifier, name, split, known.get(name))
        for name, split in splits.items()
    }
    scoring.record(run, classifier, scored)
    write_json(run.network, network.structure.summary().as_json())
    scores = {name: result.scores for name, result in scored.items()}
    if folded:
        scores["validation"] = replace(scores["validation"], cross_validation_folds=folded.folds)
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
        head_penalty=fitted.head_penalty,
        caveats=tuple(caveats),
        train=scores["train"],
        validation=scores.get("validation"),
        test=scores.get("test"),
    )
    write_json(run.metrics, to_json(metrics))


def _latency_ms(classifier: Classifier, image: np.ndarray) -> float:
    """The median for one image on its own, with all its views. A slow network gets fewer tries."""
    classifier.logits(image)  # The first call compiles.
    times: list[float] = []
    while len(times) < 7 and sum(times) < LATENCY_SECONDS:
        started = time.perf_counter()
        classifier.logits(image)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
