"""Train a small network on CIFAR-10 with a plain JAX loop.

    python examples/minimal.py [SOURCE] [--epochs=5]

It borrows the toolkit's data and layers, and does all the rest itself. The layers are like Flax's
own, but follow PyTorch's defaults and are faster on a CPU. docs/tour.md follows the same loop
through the toolkit.
"""

import argparse
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array

from cifar_jax.config import DataConfig
from cifar_jax.data.dataset import Split
from cifar_jax.data.loading import load_dataset
from cifar_jax.models import BatchNorm, Conv, Dense, max_pool

BATCH_SIZE = 128
LEARNING_RATE = 3e-3


class Net(nn.Module):
    """A Flax module holds no weights. It only says how to make them, and how to use them."""

    classes: int

    @nn.compact  # This lets the layers be declared where they are used.
    def __call__(self, images: Array, train: bool) -> Array:
        x = images / 127.5 - 1  # from bytes to the range -1 to 1
        for width in (32, 64, 128):
            x = BatchNorm(width)(Conv(width, use_bias=False)(x), train)
            x = max_pool(nn.relu(x))
        return Dense(self.classes)(x.reshape(len(x), -1))


def accuracy(predict: Callable[[np.ndarray], Array], split: Split) -> float:
    """The share of the split's images that `predict` gets right."""
    batches = (split.images(slice(i, i + BATCH_SIZE)) for i in range(0, len(split), BATCH_SIZE))
    return float(np.mean(np.concatenate([predict(batch) for batch in batches]) == split.labels))


def main(source: str, epochs: int) -> None:
    dataset = load_dataset(DataConfig(source=source))
    train, net = dataset.splits["train"], Net(len(dataset.classes))
    batch_size = min(BATCH_SIZE, len(train))
    steps_per_epoch = len(train) // batch_size

    # JAX has no global random state, so even the initial weights come from an explicit key.
    variables = net.init(jax.random.key(0), train.images(slice(1)), train=False)
    params, batch_stats = variables["params"], variables["batch_stats"]
    optimizer = optax.adamw(optax.cosine_decay_schedule(LEARNING_RATE, epochs * steps_per_epoch))
    optimizer_state = optimizer.init(params)

    def loss_fn(params: Any, batch_stats: Any, images: Array, labels: Array) -> tuple[Array, Any]:
        # Nothing changes in place: BatchNorm's new running statistics come back as a result.
        variables = {"params": params, "batch_stats": batch_stats}
        logits, updated = net.apply(variables, images, train=True, mutable="batch_stats")
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return loss, updated["batch_stats"]

    @jax.jit  # It is compiled at its first call. Later calls run none of this Python.
    def train_step(params: Any, batch_stats: Any, optimizer_state: Any, *batch: Array) -> Any:
        # The gradient is taken with respect to the first argument, the parameters.
        # `has_aux` says that the function returns something else beside the loss.
        grad_fn = jax.value_and_grad(loss_fn, has_aux=True)
        (loss, batch_stats), gradients = grad_fn(params, batch_stats, *batch)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return optax.apply_updates(params, updates), batch_stats, optimizer_state, loss

    @jax.jit
    def classify(params: Any, batch_stats: Any, images: Array) -> Array:
        variables = {"params": params, "batch_stats": batch_stats}
        logits: Any = net.apply(variables, images, train=False)
        return logits.argmax(axis=1)

    def predict(images: np.ndarray) -> Array:
        return classify(params, batch_stats, images)

    rng = np.random.default_rng(0)
    for epoch in range(1, epochs + 1):
        order, losses = rng.permutation(len(train)), []
        # Each batch has the same size, because a new shape would be compiled anew.
        for rows in order[: steps_per_epoch * batch_size].reshape(-1, batch_size):
            params, batch_stats, optimizer_state, loss = train_step(
                params, batch_stats, optimizer_state, train.images(rows), train.labels[rows]
            )
            losses.append(loss)
        # `unseen` leaves out any copies of training pictures.
        validation = accuracy(predict, dataset.splits["validation"].unseen())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}, validation accuracy {validation:.2%}")

    # The test split is scored once, after every choice has been made.
    print(f"test accuracy: {accuracy(predict, dataset.splits['test'].unseen()):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small network with a plain JAX loop.")
    parser.add_argument("source", nargs="?", default="cifar10", help="cifar10, digits or a folder")
    parser.add_argument("--epochs", type=int, default=5)
    main(**vars(parser.parse_args()))
