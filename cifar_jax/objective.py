"""The objective: what it means for a network to be right.

It says how labels become targets, what loss the logits get against those targets, and how logits
become probabilities and answers. The training step and the classifier know none of this themselves.

To add a loss, write a function like `cross_entropy` and list it in `LOSSES`.
`train.loss` then takes its name.

JAX is imported inside the functions that training calls, so that a report never waits for it.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from cifar_jax.errors import CifarJaxError, InputError

if TYPE_CHECKING:
    from jax import Array

# From logits and targets, both shaped (images, classes), to one loss for each image. Each row of
# the targets holds probabilities, which Mixup or label smoothing may spread over several classes.
Loss = Callable[["Array", "Array"], "Array"]


def cross_entropy(logits: "Array", targets: "Array") -> "Array":
    """-Σ target · log softmax(logit) for each image."""
    import optax

    return optax.softmax_cross_entropy(logits, targets)


LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy}


@dataclass(frozen=True)
class Objective:
    """Classification with one label for each picture."""

    classes: int
    image_loss: Loss = cross_entropy
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None  # They average 1 over the training images.
    class_shares: tuple[float, ...] | None = None  # of the training images, for logit adjustment

    @classmethod
    def for_training(
        cls, labels: np.ndarray, classes: int, loss: str, label_smoothing: float, balance: str
    ) -> Self:
        """The objective for these training labels; the others are the config's values.

        A network soon learns a rare class's few images by heart. Their loss is then near zero, so
        weighting them changes little. `balance="logits"` instead adds the log of each class's share
        to its logit, in training only (Menon et al., 2021, arXiv:2007.07314). That explains the
        shares already, so the network's own logits learn to treat all classes as equally likely.
        """
        counts = np.bincount(labels, minlength=classes)
        present, counts = np.count_nonzero(counts), np.maximum(counts, 1)
        weights = tuple((len(labels) / (present * counts)).tolist())
        shares = tuple((counts / counts.sum()).tolist())
        return cls(
            classes,
            LOSSES[loss],
            label_smoothing,
            weights if balance == "weights" else None,
            shares if balance == "logits" else None,
        )

    @property
    def loss_source(self) -> str | None:
        """The code of any loss but the standard one. Editing it makes a run another run."""
        return None if self.image_loss is cross_entropy else inspect.getsource(self.image_loss)

    def targets(self, labels: "Array", dtype: np.dtype) -> "Array":
        """One-hot rows, shaped (images, classes)."""
        import jax

        return jax.nn.one_hot(labels, self.classes, dtype=dtype)

    def loss(self, logits: "Array", targets: "Array") -> "Array":
        """The mean loss of a batch: the one number that training minimises."""
        smoothing = self.label_smoothing
        if self.class_shares is None:
            smoothed = (1 - smoothing) * targets + smoothing / self.classes
        else:
            # Smoothing evenly would teach that any image may well be of a very rare class.
            shares = np.array(self.class_shares, np.float32)
            logits, smoothed = (
                logits + np.log(shares),
                (1 - smoothing) * targets + smoothing * shares,
            )
        weights = np.array(self.class_weights or [1] * self.classes, np.float32)
        losses = self.image_loss(logits, smoothed)
        if losses.shape != (len(logits),):
            raise InputError(
                f"the loss returns an array of shape {losses.shape}; it must return one number for "
                "each image, as PyTorch's losses do with reduction='none'"
            )
        return (losses * (targets @ weights)).mean()

    def accuracy(self, logits: "Array", targets: "Array") -> "Array":
        """The share of a batch whose highest logit is that of its highest target."""
        return (logits.argmax(axis=1) == targets.argmax(axis=1)).mean(dtype=np.float32)

    def probabilities(self, logits: np.ndarray, temperature: float) -> np.ndarray:
        """Each class's probability, for each image."""
        return probabilities(logits, temperature)

    def answers(self, logits: np.ndarray, temperature: float, count: int) -> tuple[np.ndarray, ...]:
        """Each image's `count` likeliest classes, the likeliest first, and their probabilities."""
        each = self.probabilities(logits, temperature)
        ranks = np.argsort(-each, axis=1, kind="stable")[:, :count].copy()
        return ranks, np.take_along_axis(each, ranks, axis=1)


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """softmax(logits / temperature), in float64."""
    return np.exp(log_probabilities(logits, temperature))


def log_probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """log softmax(logits / temperature), in float64."""
    shifted = below_highest(logits) / temperature
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def below_highest(logits: np.ndarray) -> np.ndarray:
    """Each logit minus its image's highest, in float64, so that no exponential overflows.

    Raises `CifarJaxError` if a logit is not finite.
    """
    if not np.isfinite(logits).all():
        raise CifarJaxError("the model's outputs are not finite; train with a lower learning rate")
    return np.asarray(logits, np.float64) - logits.max(axis=1, keepdims=True)
