"""From logits to probabilities."""

import numpy as np

from cifar_jax.errors import CifarJaxError
from cifar_jax.inference.logit_tables import per_image


def below_highest(logits: np.ndarray) -> np.ndarray:
    """Each logit less its image's highest, in float64, so that no exponential overflows.

    Raises CifarJaxError if a logit is not finite.
    """
    if not np.isfinite(logits).all():
        raise CifarJaxError("the model's outputs are not finite; train with a lower learning rate")
    return np.asarray(logits, np.float64) - logits.max(axis=1, keepdims=True)


def log_probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """log softmax(logits / temperature), in float64."""
    shifted = below_highest(logits) / temperature
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """softmax(logits / temperature), in float64."""
    return np.exp(log_probabilities(logits, temperature))


def top_classes(logits: np.ndarray) -> np.ndarray:
    """Each image's likeliest class, in bounded memory."""
    return per_image(lambda block: (block.argmax(axis=1),), logits)[0]


def top_probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Each image's confidence, which is its highest probability, in bounded memory."""
    return per_image(lambda block: (probabilities(block, temperature).max(axis=1),), logits)[0]
