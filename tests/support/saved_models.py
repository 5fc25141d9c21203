"""Models with made-up weights, which export like trained ones and need no training."""

import math

import numpy as np

from cifar_jax.inference import stablehlo
from cifar_jax.inference.forward import module_program, weights_of
from cifar_jax.inference.saved_model import NetworkDescription, SavedModel
from cifar_jax.models.building import model_factory
from cifar_jax.models.tracing.structure import trace

CLASSES = ("crème brûlée", '=1+1, "two"', "/m/03")


def saved_model(folder, name, args=None, shape=(6, 6, 3), views="plain", temperature=1.0):
    """`name` is a built-in network's, or a user's class."""
    module = model_factory(name, args or {}, 0.0)(len(CLASSES))
    structure, rng = trace(module, shape, len(CLASSES), None), np.random.default_rng(0)
    weights = {
        path: np.float32(_made_up(path, leaf.shape, rng))
        for path, leaf in weights_of(structure.variables).items()
    }
    weights["preprocessing/mean"] = np.float32(rng.uniform(100, 150, shape[2]))
    weights["preprocessing/std"] = np.float32(rng.uniform(50, 80, shape[2]))
    own = not isinstance(name, str)
    network = NetworkDescription(
        name.__name__ if own else name, args or {}, 0.0, structure.flops, False
    )
    code = stablehlo.serialize(module_program(module, False), weights, shape, module) if own else {}
    seen = np.zeros(1, np.uint64)
    SavedModel(CLASSES, shape, "crop", network, views, temperature, weights, seen, code).save(
        folder
    )
    return folder


def _made_up(path, shape, rng):
    if path.endswith("var"):
        return rng.uniform(0.5, 2, shape)
    return rng.normal(0, 1.4 / math.sqrt(math.prod(shape[:-1])) if shape[1:] else 0.7, shape)


def noise(shape, count=7):
    return np.random.default_rng(1).integers(0, 256, (count, *shape), dtype=np.uint8)
