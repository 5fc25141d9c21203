"""Uneven classes: what `data.balance` decides, and what it does to the loss.

A network soon learns a rare class's few images by heart. Their loss is then near zero, so neither
weighting them nor drawing them more often changes much. Logit adjustment (Menon et al., 2021,
arXiv:2007.07314) adds the log of each class's share to its logit, in training only. The shares are
then explained already, and the network's own logits treat all classes as equally likely.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice

UNEVEN = 3  # `auto` acts if one class has at least this many times the images of another


def with_balance_decided(config: ConfigDict, labels: np.ndarray) -> ConfigDict:
    """The config, with `data.balance=auto` replaced by what suits these training labels."""
    if config.data.balance != "auto":
        return config
    config, counts = copy.deepcopy(config), np.unique(labels, return_counts=True)[1]
    config.data.balance = "none"
    if counts.max() >= UNEVEN * counts.min():
        config.data.balance = "logits"
        notice(
            f"the classes have from {counts.min():,} to {counts.max():,} training images, so "
            "training gives each class an equal say (--config.data.balance=none turns that off)"
        )
    return config


@dataclass(frozen=True)
class ClassBalance:
    """How the loss treats each class."""

    weights: tuple[float, ...]  # they average 1 over the images, so the loss keeps its scale
    shares: tuple[float, ...] | None = None  # of the training images, for logit adjustment

    @classmethod
    def of(cls, method: str, labels: np.ndarray, classes: int) -> Self:
        """`method` is the value of `data.balance`, with `auto` decided already."""
        counts = np.bincount(labels, minlength=classes)
        present, counts = np.count_nonzero(counts), np.maximum(counts, 1)
        weights = len(labels) / (present * counts) if method == "weights" else np.ones(classes)
        shares = tuple((counts / counts.sum()).tolist()) if method == "logits" else None
        return cls(tuple(weights.tolist()), shares)

    def loss(
        self,
        logits: Float[Array, "batch classes"],
        targets: Float[Array, "batch classes"],
        smoothing: float,
    ) -> Float[Array, ""]:
        """The batch's mean cross-entropy, with label smoothing."""
        if self.shares is None:
            smoothed = optax.smooth_labels(targets, smoothing)
        else:
            # Even smoothing would teach that every image may well be of a very rare class.
            shares = np.array(self.shares, np.float32)
            logits = logits + np.log(shares)
            smoothed = (1 - smoothing) * targets + smoothing * shares
        losses = optax.softmax_cross_entropy(logits, smoothed)
        return (losses * (targets @ np.array(self.weights, np.float32))).mean()
