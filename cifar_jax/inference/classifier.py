"""A trained model, ready to classify. Scores, predictions and diagnostics all come through here."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.devices.memory import kept_memory
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference import softmax
from cifar_jax.inference.images import image_batches
from cifar_jax.inference.logit_tables import LogitTable, per_image
from cifar_jax.inference.program import Program, Weights
from cifar_jax.inference.runner import Runner
from cifar_jax.inference.saved_model import SavedModel, as_folder
from cifar_jax.inference.views import mean_over_views
from cifar_jax.run import Run

KEEPING_FLOPS = 1e10  # after the first batch; with less, keeping memory costs more than it saves


class Prediction(NamedTuple):
    label: str | None  # None for "unsure": the confidence is under the threshold
    confidence: float
    top: tuple[tuple[str, float], ...]  # the likeliest classes and their probabilities


class Classifier:
    """`images` is a path, a PIL image or a uint8 array (height, width, channels), or many."""

    def __init__(self, model: SavedModel, runner: Runner | None = None) -> None:
        self.model = model
        self.classes, self.temperature = model.classes, model.temperature
        self.image_shape, self.resize = model.image_shape, model.resize
        self.runner = runner or Runner(
            lambda *arguments: self._program.logits(*arguments),
            model.image_shape,
            model.network["flops"],
            name=model.computation,
        )
        self.runner.use(model.weights)

    def logits(self, images: Any) -> np.ndarray:
        """float32 (images, classes): the mean over the test-time views."""
        batches = image_batches(images, self.model.image_format, 16 * self.runner.batch_size)
        none = np.zeros((0, len(self.classes)), np.float32)
        return np.concatenate([none, *(self._both_logits(pixels)[0] for pixels in batches)])

    def probabilities(self, images: Any) -> np.ndarray:
        """softmax(logits / temperature)."""
        return softmax.probabilities(self.logits(images), self.temperature)

    def predict(self, images: Any, top_k: int = 1, threshold: float = 0.0) -> list[Prediction]:
        """One prediction for each image."""
        if top_k < 1 or not 0 <= threshold <= 1:
            raise InputError("top_k must be at least 1, and threshold from 0 to 1")

        def likeliest(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            probabilities = softmax.probabilities(logits, self.temperature)
            ranks = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k].copy()
            return ranks, np.take_along_axis(probabilities, ranks, axis=1)

        ranks, chances = per_image(likeliest, self.logits(images))
        tops = (
            tuple((self.classes[index], chance) for index, chance in zip(*row, strict=True))
            for row in zip(ranks.tolist(), chances.tolist(), strict=True)
        )
        return [
            Prediction(top[0][0] if top[0][1] >= threshold else None, top[0][1], top)
            for top in tops
        ]

    def split_logits(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """The logits with the test-time views, and without.

        Large ones are read-only and lie in a temporary file: see `logit_tables`.
        """
        shape, has_views = (len(split), len(self.classes)), self.model.views != "plain"
        with LogitTable(shape) as means, LogitTable(shape) as plains:
            for pixels in self.runner.blocks(split, len(self.classes), "scoring"):
                mean, plain = self._both_logits(pixels)
                means.append(mean)
                if has_views:
                    plains.append(plain)
            logits = means.array()
            return logits, plains.array() if has_views else logits

    def traced_logits(self, weights: Weights, pixels: jax.Array) -> jax.Array:
        """`logits` in plain JAX, for whatever transforms or exports it."""
        plain = functools.partial(self._program.logits, weights)
        return mean_over_views(plain, pixels, self.model.views)[0]

    @functools.cached_property
    def forward(self) -> Callable[[jax.Array], jax.Array]:
        """`logits` as a JAX function of pixels from 0 to 255, which can be differentiated."""
        return functools.partial(jax.jit(self.traced_logits), jax.device_put(self.model.weights))

    @functools.cached_property
    def feature_gradients(
        self,
    ) -> Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]] | None:
        """Given pixels and classes: the last feature map, and those logits' gradients there."""
        function = self._program.feature_gradients
        return function and functools.partial(jax.jit(function), jax.device_put(self.model.weights))

    def _both_logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        work = (len(pixels) - self.runner.batch_size) * self.model.network["flops"]
        with kept_memory(worthwhile=work > KEEPING_FLOPS):
            return mean_over_views(self.runner, pixels, self.model.views)

    @functools.cached_property
    def _program(self) -> Program:
        """A stored model can name a built-in network, but never code to import."""
        if self.model.stablehlo:
            from cifar_jax.inference.stablehlo import deserialize

            return deserialize(self.model.stablehlo)
        from cifar_jax.inference.module_program import module_program
        from cifar_jax.models.building import BUILT_IN, blueprint

        network = self.model.network
        if network["name"] not in BUILT_IN:
            raise InputError(f"the model needs a network '{network['name']}'; upgrade cifar-jax")
        module = blueprint(network["name"], network["args"], network["dropout"])(len(self.classes))
        return module_program(module, network["has_feature_map"])


def load(run: Run | str | os.PathLike[str], network: str | type | None = None) -> Classifier:
    """Open the model of a run, a `model` folder, a bundle or a folder of exchange files.

    Nothing is written there, and none of its code is run. If the stored program of your own network
    no longer opens, give that `network` again, as `model.name` takes it. Raises `InputError` if
    there is no whole model.
    """
    path = run.root if isinstance(run, Run) else Path(run).expanduser()
    model = SavedModel.find(path)
    if network is not None:
        from cifar_jax.inference.named_network import with_network

        folder = as_folder(path)
        configs = [home / "config.json" for home in (folder, folder.parent)]
        stored: dict[str, Any] = next((read_json(file) for file in configs if file.is_file()), {})
        model = with_network(model, network, stored.get("model", {}).get("args"))
    return Classifier(model)
