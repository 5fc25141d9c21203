"""scikit-learn's 1,797 handwritten digits, 8 x 8 pixels: data that needs no download."""

from importlib import metadata
from pathlib import Path

import numpy as np

from cifar_jax.data.cache import cached_dir
from cifar_jax.data.sources.source import UNSPLIT, Part, Source


def read() -> Source:
    """The digits, as bytes from 0 to 255. They are cached, since scikit-learn is slow to import."""
    version = metadata.version("scikit-learn")
    with np.load(cached_dir("digits", "digits", version, _save) / "digits.npz") as saved:
        return Source({UNSPLIT: Part(saved["images"], saved["labels"], version)}, published=True)


def _save(folder: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images[..., None] * (255 / 16)).astype(np.uint8)
    np.savez(folder / "digits.npz", images=images, labels=digits.target)
