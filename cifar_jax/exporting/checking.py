"""Hold an export to our own forward pass."""

from collections.abc import Callable

import numpy as np

from cifar_jax import objective
from cifar_jax.errors import CifarJaxError
from cifar_jax.inference.classifier import Classifier

Reloaded = Callable[[np.ndarray], np.ndarray]  # from uint8 images to probabilities

BATCHES = (1, 7)
TOLERANCE = 1e-4
LOG_TOLERANCE = 0.02  # where the model is sure, only the small probabilities can show a fault
SMALLEST = 1e-20  # float32 runtimes round far smaller ones to 0
LARGE_LOGIT = 100  # beyond it, float32's rounding outgrows the tolerances, so they grow too


def difference(classifier: Classifier, reloaded: Reloaded) -> float:
    """The largest in any probability. Raises if rounding cannot explain it."""
    images = probes(classifier.image_shape, sum(BATCHES))
    logits = classifier.logits(images)
    ours = objective.probabilities(logits, classifier.temperature)
    theirs = np.concatenate([reloaded(batch) for batch in np.split(images, BATCHES[:1])])
    largest = float(np.abs(ours - theirs).max())
    in_logs = np.abs(np.log(ours.clip(SMALLEST) / theirs.clip(SMALLEST))).max()
    slack = max(1, np.abs(logits).max() / classifier.temperature / LARGE_LOGIT)
    if not (largest <= slack * TOLERANCE and in_logs <= slack * LOG_TOLERANCE):
        raise CifarJaxError(
            f"the export disagrees with the model, by {largest:.1e} in a probability and "
            f"{in_logs:.1e} in its logarithm, so nothing was written; try another --format"
        )
    return largest


def probes(image_shape: tuple[int, int, int], count: int) -> np.ndarray:
    """Coloured patches under noise, from faint to stark. The run's data need not be at hand."""
    rng, (height, width, channels) = np.random.default_rng(0), image_shape
    patches = rng.uniform(-1, 1, (count, 4, 4, channels))
    patches = patches[:, np.arange(height) * 4 // height][:, :, np.arange(width) * 4 // width]
    pattern = 0.75 * patches + 0.25 * rng.uniform(-1, 1, patches.shape)
    return (128 + np.linspace(127, 16, count)[:, None, None, None] * pattern).astype(np.uint8)
