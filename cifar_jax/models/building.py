"""From the config's `model` group to a Flax module."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn

from cifar_jax.config.kinds import FLAG, FRACTION, Kind, one_of, several, whole
from cifar_jax.errors import InputError
from cifar_jax.models import CNN, IOC, IOCConv, ResNet, SpeedNet
from cifar_jax.models.pretrained import FAMILIES
from cifar_jax.models.user_code import UserCode

BUILT_IN: dict[str, type[nn.Module]] = {
    "cnn": CNN,
    "resnet": ResNet,
    "ioc": IOC,
    "ioc_cnn": IOCConv,
    "speednet": SpeedNet,
    **{family.name: family.network for family in FAMILIES},
}
# The values that an argument of a built-in network may have, by its type.
KINDS: dict[Any, Kind] = {
    bool: FLAG,
    int: whole(1, 1024),
    float: FRACTION,
    Sequence[int]: several(whole(1, 65536)),
}
BLOCKS = several(whole(1, 1024))


@dataclasses.dataclass(frozen=True)
class ModelFactory:
    """A network's class and arguments. Call it with a number of classes to get the module."""

    family: type[nn.Module]
    class_count_field: str
    args: dict[str, Any]
    code: UserCode | None  # what was imported for it, if the user named a file or a module

    def __call__(self, classes: int) -> nn.Module:
        return self.family(**{self.class_count_field: classes}, **self.args)  # type: ignore[arg-type]


def model_factory(name: str | type, args: Mapping[str, Any], dropout: float) -> ModelFactory:
    """Return the factory of the network that `model.name`, `.args` and `.dropout` describe.

    This runs the user's code if `name` points to some. Raises InputError if the network cannot be
    loaded, or does not take these arguments.
    """
    family, code = name if isinstance(name, type) else BUILT_IN.get(name), None
    if family is None:
        family, code = _imported(str(name))
    if not (isinstance(family, type) and issubclass(family, nn.Module)):
        raise InputError(f"model.name must be a subclass of flax.linen.Module, and {name} is not")
    args = {key: _frozen(value) for key, value in args.items()}
    if dropout:
        args["dropout"] = dropout
    fields = {
        f.name: f.type for f in dataclasses.fields(family) if f.name not in ("parent", "name")
    }
    class_count = "num_classes" if "num_classes" in fields else next(iter(fields), "num_classes")
    _check_arguments(family, {name: fields[name] for name in fields if name != class_count}, args)
    make = ModelFactory(family, class_count, args, code)
    try:
        make(2)
    except TypeError as error:
        raise InputError(
            f"cannot make {family.__name__}(num_classes, **model.args): {error}"
        ) from error
    return make


def _frozen(value: Any) -> Any:
    """Turn lists into tuples, since a Flax module's arguments must be hashable."""
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _check_arguments(family: type, fields: dict[str, Any], args: dict[str, Any]) -> None:
    """Raise InputError for a bad argument. A lone value for a sequence is wrapped in place."""
    for key, value in args.items():
        if key not in fields:
            raise InputError(
                f"{family.__name__} has no argument '{key}', which model.args or model.dropout "
                f"sets; it takes {', '.join(fields) or 'none'}. If model.args still holds the "
                "recipe's arguments for another network, clear it: config.model.args = {}"
            )
        if family in BUILT_IN.values():
            kind = KINDS.get(fields[key]) or one_of(*typing.get_args(fields[key]))
            kind = BLOCKS if key == "blocks" else kind
            if kind.accepts((value,)):
                args[key] = (value,)
            elif not kind.accepts(value):
                raise InputError(f"model.args.{key} is {value!r}; it must be {kind.words}")


def _imported(name: str) -> tuple[Any, UserCode]:
    place, _, attribute = name.rpartition(":")
    if not place:
        raise InputError(
            f"model.name is '{name}'; it must be one of {', '.join(BUILT_IN)}, or your own "
            "network as file.py:Net or module:Net"
        )
    try:
        code = UserCode(place)
        return getattr(code.main, attribute), code
    except Exception as error:
        raise InputError(
            f"cannot load model.name {name}: {type(error).__name__}: {error}"
        ) from error
