"""Overrides as typed on the command line: `train.epochs` and the text after its `=`."""

import ast
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from cifar_jax.config.checks import assign, require_known
from cifar_jax.config.kinds import TABLE, Kind
from cifar_jax.config.schema import KEYS

WORDS = {"true": True, "false": False, "none": None, "null": None}
TABLES = tuple(f"{path}." for path, key in KEYS.items() if key.kind is TABLE)


def apply_overrides(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    apply_changes(config, {path: parse_value(path, text) for path, text in overrides.items()})


def apply_changes(config: ConfigDict, changes: Mapping[str, Any]) -> None:
    if str(changes.get("model.name", config.model.name)) != str(config.model.name):
        config.model.args = {}  # they were the other network's
    for path, value in changes.items():
        if not path.startswith(TABLES):
            require_known(path)
        assign(config, path, value)


def parse_value(path: str, text: str) -> Any:
    return _literal(text) if path.startswith(TABLES) else _value(text, require_known(path).kind)


def _literal(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _value(text: str, kind: Kind) -> Any:
    """The first reading that the key accepts: a folder named 2024 stays text."""
    literal = _literal(text)
    return next((value for value in (literal, text, (literal,)) if kind.accepts(value)), literal)
