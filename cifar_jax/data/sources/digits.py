"""scikit-learn's 1,797 handwritten digits, 8 x 8 pixels: data that needs no download."""

import importlib.util
from pathlib import Path

import numpy as np

from cifar_jax.data.sources.listing import stamp
from cifar_jax.data.sources.source import UNSPLIT, Part, Source


def read() -> Source:
    # The file behind sklearn.datasets.load_digits, whose import would take a second.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("the digits come with scikit-learn, which is not installed")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",")
    images = np.rint(table[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8, 1)
    return Source({UNSPLIT: Part(images, table[:, -1].astype(int), stamp([path]))}, published=True)
