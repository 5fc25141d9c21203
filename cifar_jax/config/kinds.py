"""The kinds of value that a config key can accept, each with a test and a description.

The checks, the parser of overrides and docs/config.md all use these same definitions.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """A set of values. `words` finishes the sentence "It must be ..."."""

    words: str
    accepts: Callable[[Any], bool]


def number(
    low: float = 0, high: float = math.inf, *, above: bool = False, below: bool = False
) -> Kind:
    """Any number from `low` to `high`. With `above` or `below`, that end itself is refused."""
    words = f"a number {'above' if above else 'of at least'} {low:g}"
    if high < math.inf:
        words += f" and {'below' if below else 'at most'} {high:g}"

    def accepts(value: Any) -> bool:
        if type(value) not in (int, float) or not abs(value) < math.inf:
            return False
        return (value > low if above else value >= low) and (
            value < high if below else value <= high
        )

    return Kind(words, accepts)


def whole(low: int = 0, high: int = 2 * 10**9) -> Kind:
    """Any whole number from `low` to `high`, both included."""
    words = f"a whole number from {low} to {'2 billion' if high == 2 * 10**9 else high}"
    return Kind(words, lambda value: type(value) is int and low <= value <= high)


def one_of(*choices: Any) -> Kind:
    """One of `choices`, with the same type: 1 does not count as True."""
    return Kind(
        "one of " + ", ".join(map(str, choices)),
        lambda value: any(value == choice and type(value) is type(choice) for choice in choices),
    )


def several(kind: Kind, count: int | None = None) -> Kind:
    """A non-empty list or tuple of values of `kind`; exactly `count` of them, if that is given."""

    def accepts(values: Any) -> bool:
        if not isinstance(values, tuple | list) or not values or count not in (None, len(values)):
            return False
        return all(map(kind.accepts, values))

    return Kind(f"{count or 'one or more'} values with commas between, each {kind.words}", accepts)


def either(*kinds: Kind) -> Kind:
    """A value of any of the `kinds`."""
    words = ", or ".join(kind.words for kind in kinds)
    return Kind(words, lambda value: any(kind.accepts(value) for kind in kinds))


def optional(kind: Kind) -> Kind:
    """A value of `kind`, or None."""
    return either(kind, Kind("None", lambda value: value is None))


TEXT = Kind("text", lambda value: isinstance(value, str) and value != "")
FLAG = Kind("true or false", lambda value: isinstance(value, bool))
AUTO = Kind("auto", lambda value: isinstance(value, str) and value == "auto")
TABLE = Kind("a dictionary", lambda value: isinstance(value, dict))
POSITIVE = number(above=True)
PROBABILITY = number(0, 1)
FRACTION = number(0, 1, below=True)
