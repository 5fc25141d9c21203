"""A network without its head. It turns pictures into features, and computes none of them twice."""

import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xxhash
from jax import Array

from cifar_jax.console import notice, progress
from cifar_jax.data.dataset import Split
from cifar_jax.errors import InputError
from cifar_jax.inference.feature_cache import FeatureCache
from cifar_jax.inference.logit_tables import joined, release_pages
from cifar_jax.inference.runner import BLOCK_BYTES, DeviceWeights, Runner, Weights
from cifar_jax.inference.saved_model import SavedModel

if TYPE_CHECKING:  # With a full cache, Flax is never imported.
    from cifar_jax.models.tracing.structure import Structure

VERSION = 1  # Raise it when a built-in network gives other features for the same weights.
HEAD = "params/head/"
BLOCK_IMAGES = 256  # An interrupted pass loses no more than these.


class Backbone:
    """The features that a built-in network's head sees, for pictures of one shape.

    They are cached under a hash of the picture's pixels and of all that the backbone is: its
    architecture, weights and preprocessing. Names, labels and the head play no part. The network is
    built and compiled only when a picture is missing from the cache.

    Args:
        name: The network's `model.name`. Its head must be the linear layer named `head`.
        args: Its `model.args`.
        weights: By path, with `preprocessing/mean` and `preprocessing/std`. A head is ignored.
        image_shape: The height, width and channels of the pictures.

    Attributes:
        computed: How many pictures have gone through the network so far.
    """

    def __init__(
        self,
        name: str,
        args: Mapping[str, Any],
        weights: Weights,
        image_shape: tuple[int, int, int],
    ) -> None:
        self.name, self.args, self.image_shape = name, args, image_shape
        self.weights = {p: np.asarray(w) for p, w in weights.items() if not p.startswith(HEAD)}
        self.computed = 0
        self._on_devices, self._cache = DeviceWeights(self.weights), FeatureCache()

    @classmethod
    def of(cls, model: SavedModel) -> Self:
        """The backbone of a saved model."""
        return cls(model.network.name, model.network.args, model.weights, model.image_shape)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """The float32 features of at least one uint8 image, shaped (images, features)."""
        return joined(self._blocks(images, np.arange(len(images)), cached=True), len(images))

    def of_split(self, split: Split, cached: bool = True) -> np.ndarray:
        """The same for a split. A large result is read-only, and lies in a temporary file.

        Turn `cached` off for weights that will not be met again.
        """
        return joined(self._blocks(split.store, split.rows, cached), len(split))

    def announce(self, total: int) -> None:
        """Say how many of the `total` pictures that it was given were not in the cache."""
        notice(f"features: {self.computed:,} computed, {total - self.computed:,} reused")

    def _blocks(self, store: np.ndarray, rows: np.ndarray, cached: bool) -> Iterator[np.ndarray]:
        size = min(max(BLOCK_BYTES // store[0].size, 1), BLOCK_IMAGES)
        with progress(total=len(rows), desc="features", unit=" images") as bar:
            for start in range(0, len(rows), size):
                images = store[rows[start : start + size]]
                release_pages(store)
                yield self._cached(images) if cached else self.compute(images)
                bar.update(len(images))

    def compute(self, images: np.ndarray) -> np.ndarray:
        """The features of a few images, from the network and never from the cache."""
        self.computed += len(images)
        with self._runner.keeping_memory(len(images)):
            return self._runner(self._on_devices, images)

    def _cached(self, images: np.ndarray) -> np.ndarray:
        keys = [_digest([self._identity, np.ascontiguousarray(image)]) for image in images]
        found = self._cache.read(keys)
        if missing := {key: row for row, key in enumerate(keys) if key not in found}:
            new = dict(zip(missing, self.compute(images[list(missing.values())]), strict=True))
            self._cache.write(new)
            found |= new
        return np.stack([found[key] for key in keys])

    @functools.cached_property
    def _computation(self) -> str:
        """All that decides the features, but for the weights' values."""
        shapes = sorted((path, w.shape, str(w.dtype)) for path, w in self.weights.items())
        parts = ["features", VERSION, self.name, dict(self.args), self.image_shape, shapes]
        return json.dumps(parts, sort_keys=True)

    @functools.cached_property
    def _identity(self) -> bytes:
        arrays = (np.ascontiguousarray(self.weights[path]) for path in sorted(self.weights))
        return _digest([self._computation.encode(), *arrays])

    @functools.cached_property
    def _structure(self) -> "Structure":
        from cifar_jax.inference.forward import built_in_module
        from cifar_jax.models.tracing.structure import trace

        return trace(built_in_module(self.name, self.args, classes=2), self.image_shape, classes=2)

    @functools.cached_property
    def _runner(self) -> Runner:
        from cifar_jax.inference.forward import first_misfit, module_outputs, weights_of

        shapes = weights_of(self._structure.variables)
        # Nothing uses this head's logits, so the compiler drops it.
        head = {p: np.zeros(w.shape, w.dtype) for p, w in shapes.items() if p.startswith(HEAD)}
        if misfit := first_misfit(self.weights | head, shapes):
            raise InputError(f"the weights do not fit {self.name} at this image size: {misfit}")

        def features(weights: Weights, pixels: Array) -> Array:
            return module_outputs(self._structure.module)(weights | head, pixels)[1]

        return Runner(features, self.image_shape, self._structure.flops, name=self._computation)


def _digest(parts: Iterable[Any]) -> bytes:
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.digest()
