"""`predict`: classify files, folders and archives, and give each answer as soon as it is known."""

import os
from collections.abc import Iterator, Sequence

from cifar_jax.data.images.pictures import read_pictures
from cifar_jax.inference.classifier import Prediction, load

BATCHES = 4  # decoded at a time


def predict(
    run: str | os.PathLike[str], paths: Sequence[str], top_k: int = 1, threshold: float = 0.0
) -> Iterator[tuple[str, Prediction]]:
    classifier = load(run)
    size = BATCHES * classifier.runner.batch_size
    for names, images in read_pictures(paths, classifier.image_shape, classifier.resize, size):
        yield from zip(names, classifier.predict(images, top_k, threshold), strict=True)
