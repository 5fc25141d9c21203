"""`embed`: write the features that a model's head sees, for clustering, search or another head."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cifar_jax.console import progress
from cifar_jax.data.images.pictures import read_pictures
from cifar_jax.files import atomic_path
from cifar_jax.inference.classifier import load
from cifar_jax.inference.opening import refuse_runs
from cifar_jax.runs.outputs import require_room, with_suffix

BATCHES_AT_ONCE = 4


def embed(
    run: str,
    paths: Sequence[str],
    output: str | os.PathLike[str],
    overwrite: bool = False,
    network: str | type | None = None,
) -> tuple[Path, tuple[int, ...]]:
    """Write the arrays `paths` and `features` to `output`, and return it with the features' shape.

    An unreadable picture in a folder or an archive is skipped with a notice. Raises `InputError` if
    the model has no features, if there is no picture, or if `output` may not be written.
    """
    target = with_suffix(output, ".npz")
    require_room([target], overwrite)
    refuse_runs(paths)
    classifier, names = load(run, network), list[str]()

    def blocks() -> Iterator[np.ndarray]:
        size = BATCHES_AT_ONCE * classifier.runner.batch_size
        with progress(desc="embedding", unit=" images") as bar:
            for batch, pixels in read_pictures(paths, classifier.model.image_format, size):
                names.extend(batch)
                yield classifier.features(pixels)
                bar.update(len(batch))

    features = np.concatenate(list(blocks()))
    require_room([target], overwrite)  # Another file may have taken the name meanwhile.
    with atomic_path(target) as scratch, scratch.open("wb") as file:
        np.savez(file, paths=np.array(names), features=features)
    return target, features.shape
