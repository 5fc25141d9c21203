"""Load timm's pretrained weights into our own networks. PyTorch is not needed.

To add a family of networks, write a file like `convnext.py`, and list its `FAMILY` below.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from cifar_jax.errors import InputError
from cifar_jax.models.pretrained import convnext, mobilenet, resnet, timm, vit
from cifar_jax.models.pretrained.family import Arguments, Family, Tensors

FAMILIES: list[Family] = [
    resnet.FAMILY,
    vit.FAMILY,
    convnext.FAMILY,
    mobilenet.FAMILY,
]


@dataclass(frozen=True)
class Pretrained:
    """A file of timm's, converted for one of our networks."""

    family: Family
    args: Arguments  # the `model.args` that give the family's network these weights' shapes
    weights: Tensors  # by our paths, such as `params/stem/conv/kernel`
    statistics: np.ndarray | None  # the pixels' mean and deviation; None without timm's config
    origin: timm.Origin | None  # None without timm's config


def family_named(name: object) -> Family | None:
    """Return the family whose network has this `model.name`, or None if there is none."""
    return next((family for family in FAMILIES if family.name == name), None)


def download(name: str) -> Path:
    """Fetch a model such as `timm/resnet18.a1_in1k`, and return the path of its weights.

    Raises InputError for an architecture that no family has, before its weights are fetched, and
    CifarJaxError if the hub does not deliver. A model in the hub's cache needs no network.
    """
    config = timm.read_config(timm.download(name, timm.CONFIG_FILE))
    if config is None:
        raise InputError(f"{name} does not say which architecture it is, so it cannot be loaded")
    _family_of(config, name)
    return timm.download(name, timm.WEIGHTS_FILE)


def read(path: Path) -> Pretrained:
    """Read a safetensors file of timm's, and convert it.

    timm's config beside the file says which family it belongs to. Without one, the names of the
    tensors decide. Raises InputError if no family can load it.
    """
    config = timm.read_config(path)
    candidates = [_family_of(config, str(path))] if config else FAMILIES
    statistics = config.statistics() if config else None
    expected = " or ".join(f"a {family.title}" for family in candidates)
    fault = f"{path} is not a safetensors file of {expected}"
    try:
        tensors = safetensors.numpy.load_file(path)
        family = next((each for each in candidates if each.recognises(tensors)), None)
        if family is None:
            raise InputError(f"{fault}, such as {candidates[0].architectures[0]}")
        args, weights = family.convert(tensors)
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{fault}: {error}") from error
    return Pretrained(family, args, weights, statistics, config.origin() if config else None)


def _family_of(config: timm.Config, name: str) -> Family:
    """Return the family that has exactly the config's architecture, or raise InputError."""
    family = next((each for each in FAMILIES if config.architecture in each.architectures), None)
    changes = list(config.changed_args)
    if family and config.global_pool not in (None, family.global_pool):
        changes.append("global_pool")
    if family and not changes:
        return family
    variant = f" with its own {', '.join(changes)}" if changes else ""
    known = "; ".join(f"the {each.title}s: {', '.join(each.architectures)}" for each in FAMILIES)
    raise InputError(
        f"{name} is a {config.architecture}{variant}, which cifar-jax cannot load; it has {known}"
    )
