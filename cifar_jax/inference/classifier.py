"""A trained model, ready to classify. Scores, predictions and diagnostics all come through here."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.devices.hardware import place
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference.backbone import Backbone
from cifar_jax.inference.logit_tables import LogitTable, per_image
from cifar_jax.inference.opening import as_folder, find_model
from cifar_jax.inference.runner import DeviceWeights, Program, Runner, Weights
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.objective import Objective
from cifar_jax.ops.cpu.bridge import machine_for
from cifar_jax.runs.folder import Run


class Prediction(NamedTuple):
    """What a classifier says of one image."""

    label: str | None  # None for "unsure": the confidence is under the threshold
    confidence: float  # the likeliest class's probability
    top: tuple[tuple[str, float], ...]  # the likeliest classes and their probabilities

    @property
    def guess(self) -> str:
        """The likeliest class, even where `label` is None."""
        return self.top[0][0]


class Classifier:
    """A trained model, as `load` returns it.

    Its methods take `images`: a path, a PIL image, a uint8 array shaped (height, width, channels),
    or a list or stack of those. Each is resized as the training images were.

    Attributes:
        classes: The class names, in the order of the logits.
        image_shape: The height, width and channels that the network takes.
        temperature: The number by which logits are divided, fitted on validation.
    """

    def __init__(self, model: SavedModel, runner: Runner | None = None) -> None:
        self.model, self.objective = model, Objective(len(model.classes))
        self.classes, self.temperature = model.classes, model.temperature
        self.image_shape, self.resize = model.image_shape, model.resize
        self._image_format = model.image_format
        self._weights = DeviceWeights(model.weights)
        self.runner = runner or Runner(
            lambda *arguments: self._program.logits(*arguments),
            model.image_shape,
            model.network.flops,
            name=model.computation,
            fusable=not model.stablehlo,
        )

    def logits(self, images: Any) -> np.ndarray:
        """The network's raw scores, averaged over the test-time views.

        Returns:
            A float32 array shaped (images, classes).

        Raises:
            InputError: If an image cannot be read.
        """
        batches = image_batches(images, self._image_format, 16 * self.runner.batch_size)
        none = np.zeros((0, len(self.classes)), np.float32)
        return np.concatenate(
            [none, *(self._mean_and_plain_logits(pixels)[0] for pixels in batches)]
        )

    def probabilities(self, images: Any) -> np.ndarray:
        """Calibrated probabilities, softmax(logits / temperature), shaped (images, classes)."""
        return self.objective.probabilities(self.logits(images), self.temperature)

    def predict(self, images: Any, top_k: int = 1, threshold: float = 0.0) -> list[Prediction]:
        """Name the class of each image.

        Args:
            images: One image, or many.
            top_k: How many of the likeliest classes to list in `Prediction.top`.
            threshold: With less confidence than this, the label is None.

        Returns:
            One `Prediction` for each image, in a list even for a single one.

        Raises:
            InputError: If an image cannot be read, or an argument is out of range.
        """
        _check_options(top_k, threshold)
        return self._predictions(self.logits(images), top_k, threshold)

    def features(self, images: Any) -> np.ndarray:
        """What the head, the network's last linear layer, sees of each image.

        No test-time views are used. Similar pictures have features that point the same way.

        Returns:
            A float32 array shaped (images, features).

        Raises:
            InputError: If an image cannot be read, or the network has no such layer.
        """
        batches = image_batches(images, self.model.image_format, 4 * self.runner.batch_size)
        if found := [self._features(pixels) for pixels in batches]:
            return np.concatenate(found)
        return self._features(np.zeros((1, *self.image_shape), np.uint8))[:0]

    def novelty(self, images: Any) -> np.ndarray:
        """From 0 to 1 for each image: the share of held-out pictures that look more familiar.

        Raises:
            InputError: If an image cannot be read, or the model has no pretrained backbone.
        """
        if self.model.novelty is None:
            raise InputError(
                "this model cannot rate novelty; that takes a pretrained backbone, as in the "
                "recipes `probe` and `finetune`, and a few different pictures of a class"
            )
        return self.model.novelty(self.features(images))

    def predict_with_novelty(
        self, images: Any, top_k: int = 1, threshold: float = 0.0
    ) -> list[tuple[Prediction, float | None]]:
        """`predict` and `novelty` in one pass. A model that cannot rate novelty gives None."""
        if self.model.novelty is None:
            return [(each, None) for each in self.predict(images, top_k, threshold)]
        _check_options(top_k, threshold)
        answers, classes = list[tuple[Prediction, float | None]](), len(self.classes)
        for pixels in image_batches(images, self.model.image_format, 4 * self.runner.batch_size):
            mean, plain = self._run(self._outputs_runner, pixels, self.model.views)
            predictions = self._predictions(mean[:, :classes], top_k, threshold)
            novelties = self.model.novelty(plain[:, classes:]).tolist()
            answers += zip(predictions, novelties, strict=True)
        return answers

    def _predictions(self, logits: np.ndarray, top_k: int, threshold: float) -> list[Prediction]:
        answers = functools.partial(
            self.objective.answers, temperature=self.temperature, count=top_k
        )
        ranks, probabilities = per_image(answers, logits)
        tops = (
            tuple(
                (self.classes[index], probability) for index, probability in zip(*row, strict=True)
            )
            for row in zip(ranks.tolist(), probabilities.tolist(), strict=True)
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
                mean, plain = self._mean_and_plain_logits(pixels)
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
        from cifar_jax.ops.cpu.fusion import fuse

        machine = None if self.model.stablehlo else machine_for(place(1, 0))
        logits = fuse(self.traced_logits, machine) if machine else self.traced_logits
        return functools.partial(jax.jit(logits), jax.device_put(self.model.weights))

    @functools.cached_property
    def feature_gradients(
        self,
    ) -> Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]] | None:
        """Given pixels and classes: the last feature map, and those logits' gradients there."""
        function = self._program.feature_gradients
        return function and functools.partial(jax.jit(function), jax.device_put(self.model.weights))

    def _mean_and_plain_logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._run(self.runner, pixels, self.model.views)

    def _features(self, pixels: np.ndarray) -> np.ndarray:
        if self._backbone:
            return self._backbone(pixels)
        return self._run(self._outputs_runner, pixels, "plain")[1][:, len(self.classes) :]

    def _run(self, runner: Runner, pixels: np.ndarray, views: str) -> tuple[np.ndarray, np.ndarray]:
        with runner.keeping_memory(len(pixels)):
            return mean_over_views(functools.partial(runner, self._weights), pixels, views)

    @functools.cached_property
    def _backbone(self) -> Backbone | None:
        """A frozen backbone's features are cached, and training has computed many of them."""
        return Backbone.of(self.model) if self.model.frozen_backbone else None

    @functools.cached_property
    def _outputs_runner(self) -> Runner:
        """It gives each image's logits and then its features, in one row."""

        def outputs(weights: Weights, pixels: jax.Array) -> jax.Array:
            from cifar_jax.inference.forward import module_outputs
            from cifar_jax.inference.stablehlo import deserialize_outputs

            is_own = bool(self.model.stablehlo)
            both = deserialize_outputs(self.model) if is_own else module_outputs(self._module())
            return jax.numpy.concatenate(both(weights, pixels), axis=1)

        name, fusable = ("logits and features", self.model.computation), not self.model.stablehlo
        return Runner(outputs, self.image_shape, self.model.network.flops, name, fusable)

    @functools.cached_property
    def _program(self) -> Program:
        if self.model.stablehlo:
            from cifar_jax.inference.stablehlo import deserialize

            return deserialize(self.model.stablehlo)
        from cifar_jax.inference.forward import module_program

        return module_program(self._module(), self.model.network.has_feature_map)

    def _module(self) -> Any:
        from cifar_jax.inference.forward import built_in_module

        return built_in_module(self.model.network.name, self.model.network.args, len(self.classes))


def _check_options(top_k: int, threshold: float) -> None:
    if top_k < 1 or not 0 <= threshold <= 1:
        raise InputError("top_k must be at least 1, and threshold from 0 to 1")


def load(run: Run | str | os.PathLike[str], network: str | type | None = None) -> Classifier:
    """Open a trained model. Nothing is written, and no code from the model is run.

    Args:
        run: A run folder, its `model` folder, a bundle, or a folder of exchange files.
        network: Your own network again, as `model.name` takes it. It is only needed if a much
            newer JAX can no longer read the stored program.

    Returns:
        The `Classifier`.

    Raises:
        InputError: If there is no whole model.
    """
    path = run.root if isinstance(run, Run) else Path(run).expanduser()
    model = find_model(path)
    if network is not None:
        from cifar_jax.inference.stablehlo import with_network

        folder = as_folder(path)
        configs = [home / "config.json" for home in (folder, folder.parent)]
        stored: dict[str, Any] = next((read_json(file) for file in configs if file.is_file()), {})
        model = with_network(model, network, stored.get("model", {}).get("args"))
    return Classifier(model)


class View(NamedTuple):
    """One version of an image in test-time augmentation, and its share of the mean."""

    weight: float
    mirrored: bool = False
    shift: int = 0  # down and to the right, with reflection


VIEWS = {
    "plain": (View(1.0),),
    "flip": (View(1 / 2), View(1 / 2, True)),
    "six": tuple(
        View(weight, mirrored, shift)
        for weight, shift in ((1 / 4, 0), (1 / 8, -1), (1 / 8, 1))
        for mirrored in (False, True)
    ),
}


def mean_over_views(logits: Callable[[Any], Any], pixels: Any, views: str) -> tuple[Any, Any]:
    """The weighted mean of the views' logits, and those of the plain view alone.

    It works on NumPy's arrays and, inside `jax.jit`, on JAX's.
    """
    each = [logits(_viewed(pixels, view)) for view in VIEWS[views]]
    if len(each) == 1:
        return each[0], each[0]
    return sum(view.weight * one for view, one in zip(VIEWS[views], each, strict=True)), each[0]


def _viewed(pixels: Any, view: View) -> Any:
    if view.shift:
        _, height, width, _ = pixels.shape
        padded = pixels.__array_namespace__().pad(
            pixels, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect"
        )
        start = 1 - view.shift
        pixels = padded[:, start : start + height, start : start + width]
    return pixels[:, :, ::-1] if view.mirrored else pixels


def image_batches(images: Any, image_format: ImageFormat, size: int) -> Iterator[np.ndarray]:
    """The images, `size` at a time. An array that has the right shape already is not copied."""
    image_shape = image_format.shape
    if hasattr(images, "shape") and hasattr(images, "dtype"):
        images = _stacked(np.asarray(images), image_shape)
        if images.shape[1:] == image_shape:
            yield from (images[start : start + size] for start in range(0, len(images), size))
            return
    elif isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
        images = [images]

    pictures = iter(images)
    while batch := list(itertools.islice(pictures, size)):
        yield np.stack([image_format.decode(picture) for picture in batch])


def _stacked(array: np.ndarray, image_shape: tuple[int, int, int]) -> np.ndarray:
    """As (images, height, width, channels). Three axes are one image, or a stack of grey ones."""
    if array.dtype != np.uint8 or array.ndim not in (2, 3, 4):
        raise InputError(
            f"images must be uint8 from 0 to 255, shaped (height, width, channels) or a stack of "
            f"those; this array is {array.dtype} {array.shape}"
        )
    height, width, channels = image_shape
    if channels == 3 and array.shape[-3:] == (3, height, width) != image_shape:
        raise InputError(f"this array of {array.shape} has its channels first; move them last")
    if array.ndim == 3 and array.shape[2] <= 4 and array.shape[1:] != image_shape[:2]:
        return array[None]
    return array.reshape(-1, *array.shape[-2:], 1) if array.ndim < 4 else array
