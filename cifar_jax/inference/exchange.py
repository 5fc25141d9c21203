"""Read a dense network's exchange files, whoever wrote them. Nothing is unpickled."""

import itertools
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference.saved_model import VIEW_NAMES, NetworkDescription, SavedModel, Unfinished

WEIGHTS, PREPROCESSING = "weights.npz", "preprocessing.npz"
CONFIG, STATE_DICT = "config.json", "model.pt"
CLASS_KEYS = ("classes", "class_names", "class_order", "labels")
NETWORK, ACTIVATION = "ioc", "elu"

Layer = tuple[np.ndarray, np.ndarray]  # a kernel (inputs, outputs) and a bias


def is_in(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (WEIGHTS, PREPROCESSING, STATE_DICT))


def layer_names(count: int) -> list[str]:
    """What our dense network calls its layers."""
    return [*(f"dense{number}" for number in range(1, count)), "head"]


def read(folder: Path) -> SavedModel:
    if not (folder / WEIGHTS).is_file():
        raise InputError(
            f"{folder} lacks {WEIGHTS} ({STATE_DICT} is a pickle, and is never opened); "
            "save the layers there as W0, b0, W1, b1, each W shaped inputs x outputs"
        )
    layers, path = _layers(folder / WEIGHTS), folder / CONFIG
    config = read_json(path)
    classes = _classes(config, len(layers[-1][1]), path)
    shape = _image_shape(config, len(layers[0][0]), path)
    weights = statistics(folder, shape)
    for name, (kernel, bias) in zip(layer_names(len(layers)), layers, strict=True):
        weights |= {f"params/{name}/kernel": kernel, f"params/{name}/bias": bias}
    args = {"widths": [len(bias) for _, bias in layers[:-1]], "convex": False}
    if (activation := str(config.get("activation", ACTIVATION)).lower()) != ACTIVATION:
        args["activation"] = activation
    flops = sum(2 * kernel.size for kernel, _ in layers)
    temperature = config.get("temperature", 1.0)
    if not isinstance(temperature, int | float) or not 0 < temperature < math.inf:
        raise InputError(f"temperature in {path} is {temperature!r}; it must be above 0")
    return SavedModel(
        classes,
        shape,
        _choice(config, "resize", ("stretch", "crop", "pad"), path),
        NetworkDescription(NETWORK, args, dropout=0.0, flops=flops, has_feature_map=False),
        _choice(config, "views", VIEW_NAMES, path),
        temperature,
        weights,
        trained_on=np.zeros(0, np.uint64),
        stablehlo={},
        unfinished=_unfinished(config),
        value_range=_value_range(config, path),
    )


def _value_range(config: dict[str, Any], path: Path) -> tuple[float, float] | None:
    match config.get("value_range"):
        case None:
            return None
        case [int(low) | float(low), int(high) | float(high)] if low < high:
            return low, high
    raise InputError(f"value_range in {path} must be a lower and a higher number")


def _unfinished(config: dict[str, Any]) -> Unfinished | None:
    match config.get("unfinished"):
        case {"best_epoch": int(best), "planned_epochs": int(planned)}:
            return Unfinished(best, planned)
    return None


def statistics(folder: Path, shape: tuple[int, int, int]) -> dict[str, np.ndarray]:
    """The file's are for pixels from 0 to 1, and ours for pixels from 0 to 255."""
    arrays, columns = _arrays(folder / PREPROCESSING), math.prod(shape)
    if any(name not in arrays or arrays[name].size != columns for name in ("mean", "std")):
        raise InputError(
            f"{folder / PREPROCESSING} must hold mean and std, each with {columns} values"
        )
    arrays["std"] = np.where(arrays["std"] == 0, 1, arrays["std"])
    return {f"preprocessing/{name}": 255 * arrays[name].reshape(shape) for name in ("mean", "std")}


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            arrays = {name: np.asarray(saved[name], np.float32) for name in saved}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} ({error}); save plain numbers in it") from error
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"{path} holds numbers that are not finite; save a model that works")
    return arrays


def _layers(path: Path) -> list[Layer]:
    arrays = _arrays(path)
    found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    layers: list[Layer] = []
    while {f"W{len(layers)}", f"b{len(layers)}"} <= arrays.keys():
        layers.append((arrays.pop(f"W{len(layers)}"), arrays.pop(f"b{len(layers)}").ravel()))
    sizes = [*(layers[0][0].shape[:1] if layers else ()), *(len(bias) for _, bias in layers)]
    chained = [kernel.shape for kernel, _ in layers] == list(itertools.pairwise(sizes))
    if arrays or len(layers) < 2 or not chained or 0 in sizes:
        raise InputError(
            f"{path} must hold W0, b0, W1, b1 and so on, each W shaped inputs x outputs; "
            f"it holds {found or 'nothing'}"
        )
    return layers


def _classes(config: Any, count: int, path: Path) -> tuple[str, ...]:
    given = [config.get(key) for key in CLASS_KEYS] if isinstance(config, dict) else []
    names = tuple(map(str, next((names for names in given if isinstance(names, list)), ())))
    if not len(names) == len(set(names)) == count:
        raise InputError(f'{path} must list {count} different names, in order, under "classes"')
    return names


def _image_shape(config: dict[str, Any], inputs: int, path: Path) -> tuple[int, int, int]:
    """Unless it is given: square, and in colour if the count of inputs allows it."""
    channels = 3 if 3 * math.isqrt(inputs // 3) ** 2 == inputs else 1
    side = math.isqrt(inputs // channels)
    match config.get("image_shape", [side, side, channels]):
        case [int(height), int(width), int(1 | 3 as channels)] if (
            height > 0 and height * width * channels == inputs
        ):
            return height, width, channels
    raise InputError(
        f'{path} must give "image_shape": [height, width, channels] for the {inputs} inputs'
    )


def _choice(config: dict[str, Any], key: str, choices: tuple[str, ...], path: Path) -> str:
    """By default the first."""
    if (value := config.get(key, choices[0])) not in choices:
        raise InputError(f"{key} in {path} is {value!r}; it must be one of {', '.join(choices)}")
    return value
