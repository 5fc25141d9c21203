"""The whole model as one function from pixels to probabilities, which every export must match.

This module makes that function, writes it as StableHLO, and checks an export against `predict`.
"""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from cifar_jax import objective
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import write_bytes, write_json
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier, mean_over_views

# An export that was read back from its files, as a function from uint8 images to probabilities.
Reloaded = Callable[[np.ndarray], np.ndarray]
Traceable = Callable[[jax.Array], jax.Array]

BATCHES = (1, 7)  # the batch sizes at which an export is checked
TOLERANCE = 1e-4
LOG_TOLERANCE = 0.02  # Where the model is sure, only the small probabilities can show a fault.
SMALLEST = 1e-20  # Runtimes round far smaller float32 probabilities to 0.
LARGE_LOGIT = 100  # Beyond this, float32's rounding outgrows the tolerances, so they grow too.


def whole_model(classifier: Classifier, one_view: Traceable | None = None) -> Traceable:
    """Return a function from uint8 images to probabilities, for JAX to trace.

    It holds the weights, the normalisation, the test-time augmentation and the temperature.
    `one_view` takes the place of the model's own function from pixels to logits.
    """

    def probabilities(pixels: jax.Array) -> jax.Array:
        pixels = pixels.astype(jnp.float32)
        if one_view:
            logits = mean_over_views(one_view, pixels, classifier.model.views)[0]
        else:
            logits = classifier.traced_logits(classifier.model.weights, pixels)
        return jax.nn.softmax(logits / classifier.temperature)

    return probabilities


def description_name(name: str) -> str:
    """Return the name of the JSON file that goes beside the StableHLO file `name`."""
    return f"{name}.json"


def write_stablehlo(classifier: Classifier, path: Path) -> Reloaded:
    """Write the model as StableHLO, and return it as read back from the file.

    The format has no place for class names, so they go in a JSON file beside it.
    """
    shape = (*jax.export.symbolic_shape("batch"), *classifier.image_shape)
    pixels = jax.ShapeDtypeStruct(shape, jnp.uint8)
    write_bytes(path, stablehlo.serialize_function(whole_model(classifier), pixels))
    write_json(path.with_name(description_name(path.name)), classifier.model.description)
    call = stablehlo.deserialize_function(path.read_bytes())
    return lambda images: np.asarray(call(images))


def check_export(classifier: Classifier, reloaded: Reloaded) -> float:
    """Run the export and the model on made-up images, and return their largest difference.

    The difference is between two probabilities. Raises CifarJaxError if rounding cannot explain it.
    """
    images = _test_images(classifier.image_shape, sum(BATCHES))
    logits = classifier.logits(images)
    ours = objective.probabilities(logits, classifier.temperature)
    theirs = np.concatenate([reloaded(batch) for batch in np.split(images, BATCHES[:1])])
    largest = float(np.abs(ours - theirs).max())
    in_logs = np.abs(np.log(ours.clip(SMALLEST) / theirs.clip(SMALLEST))).max()
    scale = max(1, np.abs(logits).max() / classifier.temperature / LARGE_LOGIT)
    if not (largest <= scale * TOLERANCE and in_logs <= scale * LOG_TOLERANCE):
        raise CifarJaxError(
            f"the export disagrees with the model, by {largest:.1e} in a probability and "
            f"{in_logs:.1e} in its logarithm, so nothing was written; try another --format"
        )
    return largest


def _test_images(image_shape: tuple[int, int, int], count: int) -> np.ndarray:
    """Make coloured patches under noise, from stark to faint, since the run's data may be gone."""
    rng, (height, width, channels) = np.random.default_rng(0), image_shape
    patches = rng.uniform(-1, 1, (count, 4, 4, channels))
    patches = patches[:, np.arange(height) * 4 // height][:, :, np.arange(width) * 4 // width]
    pattern = 0.75 * patches + 0.25 * rng.uniform(-1, 1, patches.shape)
    return (128 + np.linspace(127, 16, count)[:, None, None, None] * pattern).astype(np.uint8)
