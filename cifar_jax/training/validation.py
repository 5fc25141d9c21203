"""The loss and accuracy that choose the best epoch."""

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.devices import hosts
from cifar_jax.inference.logit_tables import per_image
from cifar_jax.inference.module_program import weights_of
from cifar_jax.inference.runner import Runner
from cifar_jax.inference.softmax import log_probabilities
from cifar_jax.training.state import TrainState


def validation_scores(runner: Runner, split: Split, state: TrainState) -> tuple[float, float]:
    """Each host scores its own share."""
    runner.use(weights_of(state.variables, state.statistics))
    share, sums = split.take(hosts.own_share()), [0.0, 0.0]
    if len(share):
        sums = _loss_and_hits(runner, share, classes=int(split.labels.max()) + 1)
    loss, accuracy = np.sum(hosts.exchange(sums), axis=0) / len(split)
    return float(loss), float(accuracy)


def _loss_and_hits(runner: Runner, split: Split, classes: int) -> list[float]:
    """Their sums over the split. Only one block's logits are held at a time."""
    parts, start = [], 0
    for images in runner.blocks(split, classes, "validating"):
        logits, labels = runner(images), split.labels[start : start + len(images)]
        if not np.isfinite(logits).all():
            return [np.nan, np.nan]
        parts.append(per_image(_loss_and_hit, logits, labels))
        start += len(images)
    return [float(np.concatenate(column).sum()) for column in zip(*parts, strict=True)]


def _loss_and_hit(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    losses = -log_probabilities(logits)[np.arange(len(labels)), labels]
    return losses, logits.argmax(axis=1) == labels
