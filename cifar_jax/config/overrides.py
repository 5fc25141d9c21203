"""Apply changes to a config, such as `--config.train.epochs=5` on the command line."""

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
    """Parse each text, and set its dotted key in `config`. Raises InputError for an unknown key."""
    apply_changes(config, {path: parse_value(path, text) for path, text in overrides.items()})


def apply_changes(config: ConfigDict, changes: Mapping[str, Any]) -> None:
    """Set each dotted key in `config`. Raises InputError for an unknown key.

    Changing `model.name` also clears `model.args`, which were meant for the previous network.
    """
    if str(changes.get("model.name", config.model.name)) != str(config.model.name):
        config.model.args = {}
    for path, value in changes.items():
        if not path.startswith(TABLES):
            require_known(path)
        assign(config, path, value)


def parse_value(path: str, text: str) -> Any:
    """Convert command-line text to the value that the key at `path` expects.

    Raises InputError for an unknown key. A value that is not allowed is left for `checked` to
    report.
    """
    return _literal(text) if path.startswith(TABLES) else _value(text, require_known(path).kind)


def _literal(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _value(text: str, kind: Kind) -> Any:
    """Return the first reading that `kind` accepts, so that a folder named 2024 stays text."""
    literal = _literal(text)
    return next((value for value in (literal, text, (literal,)) if kind.accepts(value)), literal)
