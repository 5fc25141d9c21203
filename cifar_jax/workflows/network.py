"""The config's network, made for a data set."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn

from cifar_jax.config import ConfigDict
from cifar_jax.inference.module_program import is_map, module_program
from cifar_jax.inference.program import Program
from cifar_jax.models.building import BUILT_IN, blueprint
from cifar_jax.models.structure import Structure, trace
from cifar_jax.training.optimizers import check_groups


@dataclass(frozen=True)
class Network:
    module: nn.Module
    structure: Structure

    @property
    def built_in_name(self) -> str | None:
        return next(
            (name for name, family in BUILT_IN.items() if type(self.module) is family), None
        )

    @property
    def program(self) -> Program:
        return module_program(
            self.module, any(is_map(layer["shape"]) for layer in self.structure.layers)
        )

    @property
    def source_hash(self) -> str | None:
        """Of the code of each of the user's own modules that the network calls."""
        families = {type(module) for module in self.structure.modules}
        own = [f for f in families if f.__module__.partition(".")[0] not in ("flax", "cifar_jax")]
        sources = sorted({_source(family) for family in own})
        return hashlib.sha256("".join(sources).encode()).hexdigest() if own else None


def network_maker(config: ConfigDict) -> Callable[[tuple[int, ...], int], Network]:
    """Checks the `model` group at once, before any data is read."""
    make = blueprint(config.model.name, config.model.args.to_dict(), config.model.dropout)

    def network(image_shape: tuple[int, ...], classes: int) -> Network:
        module = make(classes)
        structure = trace(module, image_shape, classes, config.model.freeze)
        check_groups(config, structure.variables["params"])
        return Network(module, structure)

    return network


def _source(family: type) -> str:
    """The whole file, for the functions and constants beside the class. A notebook has none."""
    file = getattr(inspect.getmodule(family), "__file__", None)
    if file and family.__module__ != "__main__":
        return Path(file).read_text(encoding="utf-8", errors="replace")
    own = {name: inspect.unwrap(f) for name, f in vars(family).items() if inspect.isfunction(f)}
    defaults = [(f.name, f.default) for f in dataclasses.fields(family) if _is_plain(f.default)]
    return repr(
        [defaults, *(_code(f) for name, f in own.items() if name == "__call__" or name[:2] != "__")]
    )


def _code(function: Any, seen: tuple[Any, ...] = ()) -> list[Any]:
    """Its bytecode and constants, with the globals of its notebook or script that it uses."""
    code = getattr(function, "__code__", function)
    parts = [code.co_code, code.co_names]
    parts += [
        _code(c) if inspect.iscode(c) else c for c in code.co_consts if not isinstance(c, frozenset)
    ]
    for value in map(getattr(function, "__globals__", {}).get, code.co_names):
        if _is_plain(value):
            parts.append(value)
        elif (
            inspect.isfunction(value)
            and value.__module__ == function.__module__
            and value not in seen
        ):
            parts.append(_code(value, (*seen, value)))
    return parts


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value))
        if isinstance(value, tuple | list)
        else isinstance(value, int | float | str)
    )
