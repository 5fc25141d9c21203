"""The grain pipeline: which images each step trains on, fetched ahead. Augmentation follows it.

A batch is a function of the seed and the step, so resuming needs no iterator state.
"""

import functools
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import grain
import jax
import numpy as np

from cifar_jax.config import Config
from cifar_jax.data.dataset import Split
from cifar_jax.devices import hardware
from cifar_jax.devices.hardware import AXIS, Placement

RESIDENT_SHARE = 0.25  # of an accelerator's memory


class Batch(NamedTuple):
    """The images of one step, as they come from the data set."""

    images: Any  # uint8 (batch, height, width, channels)
    labels: Any
    positions: Any  # in the training split


def batch_positions(
    labels: np.ndarray, batch_size: int, epochs: int, seed: int, balanced: bool
) -> grain.MapDataset:
    """For each step, its images' positions in the split. Each epoch is shuffled anew.

    With `balanced`, images are drawn with replacement so that each class comes equally often.
    """
    steps_per_epoch = len(labels) // batch_size

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed, epoch])
        if not balanced:
            return rng.permutation(len(labels))
        probabilities = 1 / np.bincount(labels)[labels]
        return rng.choice(len(labels), len(labels), p=probabilities / probabilities.sum())

    def positions(step: int) -> np.ndarray:
        epoch, place = divmod(step, steps_per_epoch)
        return order(epoch)[place * batch_size : (place + 1) * batch_size].astype(np.int32)

    return grain.MapDataset.range(epochs * steps_per_epoch).map(positions)


def training_batches(
    train: Split, config: Config, dispatches: Sequence[range], longest: int, placement: Placement
) -> Generator[tuple[range, Batch]]:
    """Each dispatch's steps, with their batches stacked and already on the devices.

    A compiled program takes one shape only, so every stack is padded to `longest` batches.
    """
    fetch, balanced = _fetcher(train, placement), config.data.balance == "sampling"
    size, epochs = config.train.batch_size, config.train.epochs
    batches = batch_positions(train.labels, size, epochs, config.seed, balanced)

    def stacked(steps: range) -> Batch:
        positions = np.stack([batches[step] for step in steps])
        positions = np.pad(positions, ((0, longest - len(steps)), (0, 0)))  # These are not run.
        rest = placement.put((train.labels[positions], positions), None, AXIS)
        return Batch(fetch(positions), *rest)

    if dispatches:
        options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=2)
        elements = grain.MapDataset.source(dispatches).map(stacked).to_iter_dataset(options)
        with closing(iter(elements)) as iterator:
            yield from zip(dispatches, iterator, strict=True)


def _fetcher(train: Split, placement: Placement) -> Callable[[np.ndarray], Any]:
    """Data that fits stays on a lone host's accelerators. Else each host reads its own share."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    fits = len(train) * train.store[0].size < RESIDENT_SHARE * memory
    if fits and hardware.on_accelerator() and jax.process_count() == 1:
        return resident_fetcher(train, placement)

    def read(positions: np.ndarray) -> jax.Array:
        def share(index: Any) -> np.ndarray:
            return train.images(positions[index[:2]])

        shape = *positions.shape, *train.store.shape[1:]
        return jax.make_array_from_callback(shape, placement.sharding(None, AXIS), share)

    return read


def resident_fetcher(train: Split, placement: Placement) -> Callable[[np.ndarray], Any]:
    """Copy the whole split to the devices, and return a function that picks batches there."""

    def take(rows: jax.Array, positions: jax.Array) -> jax.Array:
        return rows[positions].reshape(*positions.shape, *train.store.shape[1:])

    rows = placement.replicate(train.images().reshape(len(train), -1))  # a TPU pads short axes
    return functools.partial(jax.jit(take, out_shardings=placement.sharding(None, AXIS)), rows)
