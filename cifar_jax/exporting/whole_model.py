"""The model as one function, from bytes to probabilities, and that function as StableHLO."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from cifar_jax import ops
from cifar_jax.exporting.checking import Reloaded
from cifar_jax.files import write_bytes, write_json
from cifar_jax.inference import stablehlo
from cifar_jax.inference.classifier import Classifier


def whole_model(classifier: Classifier) -> Callable[[jax.Array], jax.Array]:
    """With the weights, the normalisation, the views and the temperature inside."""

    def probabilities(pixels: jax.Array) -> jax.Array:
        with ops.settings(reference=True):  # other runtimes have fast convolutions of their own
            logits = classifier.traced_logits(classifier.model.weights, pixels.astype(jnp.float32))
        return jax.nn.softmax(logits / classifier.temperature)

    return probabilities


def description_name(name: str) -> str:
    """The name of the JSON file that goes beside the program `name`."""
    return f"{name}.json"


def write_stablehlo(classifier: Classifier, path: Path) -> Reloaded:
    """The format has no place for class names, so they go in a file beside it."""
    shape = (*jax.export.symbolic_shape("batch"), *classifier.image_shape)
    pixels = jax.ShapeDtypeStruct(shape, jnp.uint8)
    write_bytes(path, stablehlo.serialize_function(whole_model(classifier), pixels))
    write_json(path.with_name(description_name(path.name)), classifier.model.description)
    call = stablehlo.deserialize_function(path.read_bytes())
    return lambda images: np.asarray(call(images))
