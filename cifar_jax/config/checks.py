"""Check a config, so that a mistake is reported before any work starts."""

import copy
import difflib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ml_collections import ConfigDict

from cifar_jax.config.schema import GROUP_KEYS, KEYS, Key
from cifar_jax.errors import InputError

ALIASES = {"lr": "optimizer.learning_rate", "wd": "optimizer.weight_decay"}
MIN_SIMILARITY = 0.75  # from 0 to 1; a key that is less like the misspelt one is not suggested
LARGEST_FLOAT32 = 3.4e38
PROBE_KEYS = ("train.method", "train.head_penalty", "data.cross_validate_below")
LOOP_KEYS = (
    "augment.",
    "optimizer.",
    "train.",
    "eval.tta",
    "model.dropout",
    "model.freeze",
    "model.train_blocks",
    "model.init_head",
)


@dataclass(frozen=True, repr=False)
class Unconfirmed:
    """A `model.name` from a JSON file that points to code, which the user has yet to allow.

    Opening a data file must never run code. So `checked` refuses this value, and the user has to
    set `model.name` again.
    """

    name: str

    def __repr__(self) -> str:
        return self.name


def flatten(
    config: Mapping[str, Any] | ConfigDict, prefix: str = "", whole_tables: bool = True
) -> dict[str, Any]:
    """Return a nested config as a flat dictionary, with keys such as `train.epochs`.

    A key whose value is a dictionary, such as `model.args`, is flattened only if `whole_tables` is
    false.
    """
    flat: dict[str, Any] = {}
    for name, value in config.items():
        path = f"{prefix}{name}"
        value = value.to_dict() if isinstance(value, ConfigDict) else value
        opened = isinstance(value, dict) and not (whole_tables and path in KEYS)
        flat |= flatten(value, f"{path}.", whole_tables) if opened else {path: value}
    return flat


def assign(config: ConfigDict, path: str, value: Any) -> None:
    """Set a dotted key. Raises InputError for a dictionary that a config cannot hold."""
    _check_names(path, value)
    *parents, name = path.split(".")
    for parent in parents:
        if not isinstance(config.get(parent), ConfigDict):
            config[parent] = ConfigDict(type_safe=False)
        config = config[parent]
    if name in config:
        del config[name]  # Otherwise ConfigDict would cast the value to the old one's type.
    config[name] = value


def _check_names(path: str, value: Any) -> None:
    for name, inner in value.items() if isinstance(value, dict) else ():
        if not isinstance(name, str) or "." in name:
            raise InputError(
                f"{path} is {value!r}; a dictionary in a config needs text without dots as its keys"
            )
        _check_names(f"{path}.{name}", inner)


def _is_close(name: str, known: str) -> bool:
    """Whether `name` is a typo of `known`, or one of its words, as `batch` is of `batch_size`."""
    return name in known.split("_") or _similarity(name, known) >= MIN_SIMILARITY


def _similarity(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first.lower(), second.lower()).ratio()


def require_known(path: str, keys: Mapping[str, Key] = KEYS, prefix: str = "") -> Key:
    """Return the key at `path`, or raise an InputError that suggests the nearest one."""
    if path in keys:
        return keys[path]
    name = path.rpartition(".")[2]
    # Compare only the part after the last dot: a shared prefix makes any two keys look alike.
    last_names = {known: known.rpartition(".")[2] for known in keys}
    same = [known for known in keys if last_names[known] == name or known == ALIASES.get(name)]
    near = same or [known for known in keys if _is_close(name, last_names[known])]
    near.sort(key=lambda known: -_similarity(path, known))
    advice = f"did you mean {prefix}{near[0]}?" if near else "docs/config.md lists them all"
    raise InputError(f"unknown config key {prefix}{path}; {advice}")


def checked(config: ConfigDict) -> ConfigDict:
    """Return a validated copy of `config`, with any NumPy values converted to Python's own.

    Raises InputError if a key is unknown or missing, a value is not allowed, or two values
    conflict.
    """
    if not isinstance(config, ConfigDict):
        raise InputError(f"expected a config from get_config(), not {type(config).__name__}")
    config = copy.deepcopy(config)
    for path, value in flatten(config, whole_tables=False).items():
        is_numpy = type(value).__module__ == "numpy"  # as from a loop over np.logspace
        if is_numpy and (path in KEYS or not value.shape):
            assign(config, path, value.tolist())
    flat = flatten(config)
    if isinstance(name := flat.get("model.name"), Unconfirmed):
        raise InputError(
            f"the config file names code to run, {name}; if you trust that code, "
            f"say so by adding {shlex.quote(f'--config.model.name={name}')}"
        )
    _check_values(flat, KEYS)
    if missing := KEYS.keys() - flat.keys():
        raise InputError(f"the config lacks {min(missing)}; start from get_config() of a recipe")
    for name, group in flat["optimizer.groups"].items():
        prefix = f"optimizer.groups.{name}."
        if not isinstance(group, dict) or "match" not in group:
            raise InputError(f"{prefix}match is missing; a group must say which parameters it has")
        _check_values(group, GROUP_KEYS, prefix)
        _check_pattern(f"{prefix}match", group["match"])
    _check_pattern("model.freeze", config.model.freeze or "")
    _check_method(flat)
    if config.data.fold >= (config.data.folds or 1):
        raise InputError(f"data.fold is {config.data.fold}; it must be less than data.folds")
    if config.train.batch_size != "auto" and config.train.batch_size % config.train.accumulate:
        raise InputError(
            f"train.accumulate is {config.train.accumulate}; it must divide train.batch_size, "
            f"which is {config.train.batch_size}"
        )
    if (scale := config.grade.score_range) and scale[0] >= scale[1]:
        raise InputError(f"grade.score_range is {scale}; the lower accuracy must come first")
    epochs, scheduled = config.train.epochs, config.optimizer.schedule_epochs
    if scheduled and (epochs == "auto" or scheduled < epochs):
        raise InputError(
            f"train.epochs is {epochs}; it must be a number no larger than "
            f"optimizer.schedule_epochs, which is {scheduled}"
        )
    return config


def _check_method(flat: Mapping[str, Any]) -> None:
    """Refuse a setting that the way of training would silently ignore."""
    changed = [path for path, key in KEYS.items() if _as_list(flat[path]) != _as_list(key.default)]
    if flat["train.method"] != "linear_probe":
        if unused := [path for path in changed if path in PROBE_KEYS]:
            raise InputError(f"{unused[0]} is for train.method=linear_probe, as in --config=probe")
    elif not flat["model.init_from"]:
        raise InputError("a linear probe needs model.init_from; without any, use --config=scratch")
    elif unused := [p for p in changed if p.startswith(LOOP_KEYS) and p not in PROBE_KEYS]:
        raise InputError(
            f"{unused[0]} has no effect on a linear probe, which only fits the head to fixed "
            "features; to train the network itself, use --config=finetune or --config=scratch"
        )


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value  # as config.json gives it back


def _check_values(values: Mapping[str, Any], keys: Mapping[str, Key], prefix: str = "") -> None:
    for path, value in values.items():
        kind = require_known(path, keys, prefix).kind
        if not kind.accepts(value):
            raise InputError(f"{prefix}{path} is {value!r}; it must be {kind.words}")
        if isinstance(value, int | float) and abs(value) > LARGEST_FLOAT32:
            raise InputError(f"{prefix}{path} is too large for a float32; give a smaller number")


def _check_pattern(path: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"{path} is not a regular expression: {error}") from error
