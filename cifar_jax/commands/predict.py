"""`predict`: classify files, folders and archives, and give each answer as soon as it is known."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cifar_jax.data.images.pictures import decoded_pictures
from cifar_jax.errors import InputError
from cifar_jax.inference.classifier import Classifier, Prediction
from cifar_jax.runs.folder import is_run

BATCHES_AT_ONCE = 4  # Decoding only a few at a time keeps a large folder out of memory.


class Answer(NamedTuple):
    """A picture's prediction, or the reason why it could not be read."""

    path: str
    prediction: Prediction | None
    problem: str


def predict(
    classifier: Classifier, paths: Sequence[str], top_k: int = 1, threshold: float = 0.0
) -> Iterator[Answer]:
    """Yield an answer for every picture, in order. An unreadable one does not stop the others.

    Raises `InputError` if a path is a run folder, as when a shell pattern has matched two runs.
    """
    if runs := [path for path in paths if Path(path).is_dir() and is_run(Path(path))]:
        raise InputError(f"{runs[0]} is a run, not a folder of pictures; name only one run")
    pictures = decoded_pictures(paths, classifier.model.image_format)
    while batch := list(itertools.islice(pictures, BATCHES_AT_ONCE * classifier.runner.batch_size)):
        images = [picture.pixels for picture in batch if picture.pixels is not None]
        predictions = iter(classifier.predict(np.stack(images), top_k, threshold) if images else ())
        for name, pixels, problem in batch:
            yield Answer(name, None if pixels is None else next(predictions), problem)
