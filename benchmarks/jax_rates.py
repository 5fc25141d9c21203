"""Our side of the measurements that go through Python rather than through a command.

python -m benchmarks.jax_rates infer RUN | train CONFIG WORKDIR | bare | hardware
"""

import sys
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

import cifar_jax
from benchmarks.measuring import median_seconds, rate_of
from cifar_jax.devices import hardware


class PlainCNN(nn.Module):
    """`cnn_tuned`'s network as a user writes it, in Flax's own layers."""

    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for width in (32, 64, 128):
            x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Conv(width, (3, 3))(x))
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(self.num_classes)(x.reshape(x.shape[0], -1))


def infer(run: str) -> list[float]:
    """Images per second through `logits`, which includes normalising: in batches, and singly."""
    classifier = cifar_jax.load(run)
    shape = (8 * classifier.runner.batch_size, *classifier.image_shape)
    images = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    return [rate_of(classifier.logits, some) for some in (images, images[:1])]


def train(config: str, workdir: str) -> object:
    return cifar_jax.train(cifar_jax.get_config(config), workdir).workdir


def bare() -> float:
    """PlainCNN in the least JAX loop: one jitted step, on a batch that is already there."""
    net, optimizer = PlainCNN(10), optax.adamw(1e-3)
    images, labels = jax.random.normal(jax.random.key(0), (128, 32, 32, 3)), np.arange(128) % 10
    variables = net.init(jax.random.key(1), images, False)
    state = [variables["params"], variables["batch_stats"], optimizer.init(variables["params"])]

    @jax.jit
    def step(params: Any, stats: Any, moments: Any, images: jax.Array) -> list[Any]:
        def loss(params: Any) -> tuple[jax.Array, Any]:
            logits, new = net.apply(
                {"params": params, "batch_stats": stats}, images, True, mutable=True
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), new

        gradients, new = jax.grad(loss, has_aux=True)(params)
        updates, moments = optimizer.update(gradients, moments, params)
        return [optax.apply_updates(params, updates), new["batch_stats"], moments]

    def ten_steps() -> None:
        for _ in range(10):
            state[:] = step(*state, images)
        jax.block_until_ready(state)

    return 10 * len(images) / median_seconds(ten_steps)


def describe_hardware() -> str:
    half = "with" if hardware.gains_from_bfloat16() else "without"
    return (
        f"{jax.default_backend()}: {hardware.device_kind()}, {half} bfloat16; "
        f"{hardware.cores()} cores; JAX {jax.__version__}"
    )


if __name__ == "__main__":
    jobs: dict[str, Any] = {
        "infer": infer,
        "train": train,
        "bare": bare,
        "hardware": describe_hardware,
    }
    print(jobs[sys.argv[1]](*sys.argv[2:]))
