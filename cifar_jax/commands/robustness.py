"""`robustness`: accuracy and confidence as the pictures get worse."""

import functools
import os
import time
from typing import Any

import numpy as np

from cifar_jax.analysis.attacks import PGD_STEPS, Attacker
from cifar_jax.analysis.intervals import count_groups, effective_count
from cifar_jax.analysis.metrics import score
from cifar_jax.analysis.perturbations import Change, changes_for
from cifar_jax.commands.report import add_to_report
from cifar_jax.console import notice, progress
from cifar_jax.data.dataset import Split
from cifar_jax.devices.memory import kept_memory
from cifar_jax.evaluation.held_out import load_split
from cifar_jax.inference.classifier import VIEWS, Classifier, load
from cifar_jax.reports.findings import Finding
from cifar_jax.reports.pictures import thumbnail
from cifar_jax.reports.wording import counted, duration
from cifar_jax.runs.folder import Run

RADII = (1, 2, 8)  # in steps of 255
GRADIENT_COST = 3  # forward passes
# The default sample is sized by arithmetic, not by the clock, so that every machine draws the same.
BUDGET_FLOPS = 1.5e11  # for one pass over the sample
SAMPLE_SIZES = (50, 1000)


def robustness(
    run: str | os.PathLike[str],
    split: str = "validation",
    limit: int | None = None,
    data: str | None = None,
    network: str | type | None = None,
) -> dict[str, Any]:
    """Measure accuracy under corruptions and attacks, and add the result to the run's report.

    It uses a seeded sample of at most `limit` images; by default, a few minutes' worth on a CPU.
    Returns what `--format=json` prints. Raises `InputError` if the images cannot be found.
    """
    folder = Run.open(run)
    classifier = load(folder, network)
    whole = load_split(folder, classifier.model, split, data)
    cost = classifier.model.network.flops * len(VIEWS[classifier.model.views])
    limit = limit or int(np.clip(BUDGET_FLOPS // max(cost, 1), *SAMPLE_SIZES))
    if not len(whole.unseen()):
        notice(f"{split} is not held out: the model has seen each image, a copy or its group")
    sample = whole.take(np.random.default_rng(0).permutation(len(whole))[:limit])
    images, labels = sample.images(), sample.labels

    changes = changes_for(images.shape[-1])
    attacker = Attacker(classifier.forward)
    attacks = [
        Change(name, "attack", functools.partial(attack, labels), RADII, "{}/255")
        for name, attack in (("FGSM", attacker.fgsm), ("PGD", attacker.pgd))
    ]
    results, examples = [], []
    with kept_memory():
        clean = _measure(classifier, images, sample)
        _announce(classifier, images, len(changes), f"{len(whole):,} in {split}")
        for change in progress([*changes, *attacks], desc="changes"):
            levels, pictures = [], []
            for strength in change.strengths:
                changed = change.apply(images, strength)
                described = {"strength": strength, "label": change.label.format(strength)}
                levels.append(described | _measure(classifier, changed, sample))
                pictures.append(thumbnail(changed[0]))
            results.append({"name": change.name, "group": change.group, "levels": levels})
            examples.append(pictures)
    groups = {
        "group_count": count_groups(sample.groups),
        "effective_count": effective_count(sample.groups),
    }
    result = {
        "split": split,
        "count": len(sample),
        **{name: count for name, count in groups.items() if count},
        "baseline": float(np.bincount(labels).max() / len(labels)),  # naming the commonest class
        "clean": clean,
        "changes": results,
    }
    add_to_report(folder, f"robustness-{split}", Finding(result, np.array(examples)))
    return result | classifier.model.unfinished_mark


def _measure(classifier: Classifier, images: np.ndarray, sample: Split) -> dict[str, Any]:
    logits, classes = classifier.logits(images), classifier.classes
    scores = score(logits, sample.labels, classes, classifier.temperature, groups=sample.groups)
    return {
        "accuracy": scores.accuracy,
        "accuracy_ci95": scores.accuracy_ci95,
        "confidence": scores.mean_confidence,
    }


def _announce(classifier: Classifier, images: np.ndarray, changes: int, pool: str) -> None:
    gradients = 2 * 2 + PGD_STEPS + 1  # PGD tries FGSM's step too, and each looks at where it ends
    passes = len(RADII) * (changes + 2 + GRADIENT_COST * gradients)
    batch = images[: classifier.runner.batch_size]
    started = time.perf_counter()
    classifier.logits(batch)
    seconds = (time.perf_counter() - started) * len(images) / len(batch) * passes
    notice(
        f"{counted(len(images), 'image')} of the {pool} (--limit), {changes + 2} changes at "
        f"{len(RADII)} strengths: roughly {duration(seconds)}, and some compiling"
    )
