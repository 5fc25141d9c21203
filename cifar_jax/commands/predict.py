"""`predict`: classify files, folders and archives, and give each answer as soon as it is known."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cifar_jax.data.images.pictures import decoded_pictures
from cifar_jax.inference.classifier import Classifier, Prediction
from cifar_jax.inference.opening import refuse_runs

BATCHES_AT_ONCE = 4  # Decoding only a few at a time keeps a large folder out of memory.


class Answer(NamedTuple):
    """A picture's prediction, or the reason why it could not be read."""

    path: str
    prediction: Prediction | None
    problem: str
    novelty: float | None = None  # None unless the model has a pretrained backbone


def predict(
    classifier: Classifier, paths: Sequence[str], top_k: int = 1, threshold: float = 0.0
) -> Iterator[Answer]:
    """Yield an answer for every picture, in order. An unreadable one does not stop the others.

    Raises `InputError` if a path is a run folder, as when a shell pattern has matched two runs.
    """
    refuse_runs(paths)
    pictures = decoded_pictures(paths, classifier.model.image_format)
    while batch := list(itertools.islice(pictures, BATCHES_AT_ONCE * classifier.runner.batch_size)):
        images = [picture.pixels for picture in batch if picture.pixels is not None]
        found = iter(
            classifier.predict_with_novelty(np.stack(images), top_k, threshold) if images else ()
        )
        for name, pixels, problem in batch:
            prediction, novelty = (None, None) if pixels is None else next(found)
            yield Answer(name, prediction, problem, novelty)
