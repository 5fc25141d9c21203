"""Two extra measurements of a finished run: its convexity, and the label noise that it learnt."""

from dataclasses import replace

import numpy as np

from cifar_jax.analysis.convexity import PAIRS, check_convexity
from cifar_jax.data.dataset import Dataset, Split
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.logit_tables import top_classes
from cifar_jax.inference.runner import Weights
from cifar_jax.models.convex import ConvexOrTwin
from cifar_jax.models.layers import NONNEGATIVE
from cifar_jax.runs.records import ConvexityCheck, LabelNoise, NoiseCounts, NoiseFigures
from cifar_jax.training.fitted import Fitted
from cifar_jax.training.network import Network

NOISE_SAMPLE = 5000  # of the training images with a wrong label, and of the others


def convexity(network: Network, classifier: Classifier, split: Split) -> ConvexityCheck | None:
    """Check a network with non-negative weights, or its unconstrained twin. Others give None."""
    params = {p: w for p, w in classifier.model.weights.items() if p.startswith("params/")}
    held = [w for path, w in params.items() if f"/{NONNEGATIVE}" in path]
    constrained = bool(held)
    if isinstance(network.module, ConvexOrTwin):  # A twin's weights have no mark to find them by.
        first = f"params/{network.structure.layers[0].name}/"
        held = [w for p, w in params.items() if not p.startswith(first) and p[-5:] != "/bias"]
    elif not constrained:
        return None
    images = split.images(sample(np.arange(len(split)), 2 * PAIRS))
    return check_convexity(classifier.forward, images, held, constrained)


def label_noise(dataset: Dataset, fitted: Fitted) -> LabelNoise | None:
    """How far the best and the last epoch learnt the wrong labels. None if none were changed."""
    train, true = dataset.splits["train"], dataset.true_labels
    if true is None:
        return None
    wrong, right = (
        sample(np.flatnonzero(mask), NOISE_SAMPLE)
        for mask in (train.labels != true, train.labels == true)
    )

    def figures(epoch: int, weights: Weights) -> NoiseFigures:
        classifier = fitted.classifier
        if weights is not classifier.model.weights:
            classifier = Classifier(replace(classifier.model, weights=weights), classifier.runner)

        def shares(split: Split | None, *labels: np.ndarray) -> list[float | None]:
            if not split:
                return [None] * (1 + len(labels))
            answers = top_classes(classifier.split_logits(split)[0])
            return [float(np.mean(answers == each)) for each in (split.labels, *labels)]

        memorised, corrected = shares(train.take(wrong), true[wrong])
        return NoiseFigures(
            epoch=epoch,
            validation_accuracy=shares(fitted.validation)[0],
            right_labels_fitted=shares(train.take(right))[0],
            wrong_labels_memorised=memorised,
            wrong_labels_corrected=corrected,
        )

    best_epoch, last_epoch = fitted.history.best_epoch, len(fitted.history.epochs)
    last = figures(last_epoch, fitted.last_weights)
    best = figures(best_epoch, fitted.classifier.model.weights) if best_epoch < last_epoch else last
    counts = NoiseCounts(len(fitted.validation or ()), len(right), len(wrong))
    return LabelNoise(changed=dataset.facts["label_noise"], counts=counts, best=best, last=last)


def sample(places: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the places, in order. The choice is random, but always the same."""
    return np.sort(np.random.default_rng(0).permutation(places)[:most])
