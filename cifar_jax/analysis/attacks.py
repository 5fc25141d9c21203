"""Adversarial images: FGSM (Goodfellow et al., 2015) and PGD (Madry et al., 2018).

Both move pixels by whole steps of 255, so every result is a picture that a file could hold.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

PGD_STEPS = 10
BATCH_PIXELS = 2**15


class Attacker:
    """Makes adversarial images. `forward` takes float32 pixels from 0 to 255 to logits."""

    def __init__(self, forward: Callable[[jax.Array], jax.Array]) -> None:
        self._forward = forward

    def fgsm(self, labels: np.ndarray, images: np.ndarray, radius: int) -> np.ndarray:
        """The images after one step of the full radius."""
        return self._attack(images, labels, radius, steps=1, stride=radius)[0]

    def pgd(self, labels: np.ndarray, images: np.ndarray, radius: int) -> np.ndarray:
        """The images after small steps that stay within the radius.

        Small steps can get stuck where one large step does not, so FGSM's image is tried too.
        """
        small, small_margin = self._attack(images, labels, radius, PGD_STEPS, max(1, radius // 4))
        large, large_margin = self._attack(images, labels, radius, steps=1, stride=radius)
        return np.where((large_margin > small_margin)[:, None, None, None], large, small)

    def _attack(
        self, images: np.ndarray, labels: np.ndarray, radius: int, steps: int, stride: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The worst image for the model on each path, its start included, and that one's margin."""
        size = min(len(images), max(1, BATCH_PIXELS // (images.shape[1] * images.shape[2])))
        found, margins = images.copy(), np.zeros(len(images))
        for first in range(0, len(images), size):
            batch = np.arange(first, first + size) % len(images)  # one shape, so one compilation
            pixels = images[batch].astype(np.float32)
            low, high = np.maximum(pixels - radius, 0), np.minimum(pixels + radius, 255)
            worst = np.full(size, -np.inf)
            for _ in range(steps + 1):
                gradient, margin = map(np.asarray, self._gradient(pixels, labels[batch]))
                worse = margin > worst
                found[batch[worse]], worst[worse] = pixels[worse], margin[worse]
                pixels = np.clip(pixels + stride * np.sign(np.nan_to_num(gradient)), low, high)
            margins[batch] = worst
        return found, margins

    def _gradient(self, pixels: np.ndarray, labels: np.ndarray) -> tuple[jax.Array, jax.Array]:
        logits, backward = jax.vjp(self._forward, jnp.asarray(pixels))
        direction, margin = _against(logits, labels)
        return backward(direction)[0], margin


@jax.jit
def _against(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The way to move the logits, and the margin by which the best wrong class leads.

    This is the cross-entropy's gradient divided by 1 - p(label). Undivided, it rounds to zero for a
    very confident model, which would then pass for a robust one.
    """
    truth = jax.nn.one_hot(labels, logits.shape[1])
    others = jnp.where(truth, -jnp.inf, logits)
    return jax.nn.softmax(others) - truth, others.max(axis=1) - (truth * logits).sum(axis=1)
