"""The search space of a sweep, and the configs that it expands to."""

import copy
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ml_collections import ConfigDict

from cifar_jax.config.checks import checked
from cifar_jax.config.overrides import apply_changes
from cifar_jax.errors import InputError

Changes = Mapping[str, Any]  # values by dotted key
RANGES = ("uniform", "log", "int")
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Space:
    """What a sweep varies. It tries every combination of these.

    Attributes:
        grid: For each dotted key, the values to try.
        random: For each dotted key, a list to draw from, or a range such as `log:LOW:HIGH`.
        draws: How many times the `random` values are drawn.
        steps: Named changes, each applied on top of the steps before it.
        variants: Named changes, each applied alone on top of the last step.
        seeds: How many seeds each setting is trained with.
        folds: The number of cross-validation folds, if any.
    """

    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    random: Mapping[str, Any] = field(default_factory=dict)
    draws: int = 10
    steps: Mapping[str, Changes] = field(default_factory=dict)
    variants: Mapping[str, Changes] = field(default_factory=dict)
    seeds: int = 1
    folds: int | None = None

    def configs(self, base: ConfigDict) -> list[ConfigDict]:
        """Return a checked config for each trial. Raises InputError if one or the space is wrong.

        Trials that can share their data and compiled code are next to each other.
        """
        self._check()
        points = itertools.product(itertools.product(*self.grid.values()), self._drawn(base.seed))
        changes = (dict(zip(self.grid, point, strict=True)) | drawn for point, drawn in points)
        configs = []
        for setting in (named for each in changes for named in self._named(_changed(base, each))):
            for fold, seed in itertools.product(self._folds(), range(self.seeds)):
                config = checked(_changed(setting, fold))
                config.seed += seed
                configs.append(config)
        return configs

    def _check(self) -> None:
        for name in ("grid", "random", "steps", "variants"):
            given = getattr(self, name)
            nested = isinstance(given, Mapping) and name in ("steps", "variants")
            parts = given.values() if nested else ()
            if not all(isinstance(part, Mapping) for part in (given, *parts)):
                raise InputError(f"{name} must be a dictionary; see docs/experiments.md")
        for name in ("draws", "seeds"):
            if not isinstance(count := getattr(self, name), int) or count < 1:
                raise InputError(f"{name} is {count!r}; it must be a whole number of at least 1")
        for key, values in self.grid.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"the grid needs a list of values for {key}, not {values!r}")
        named = (*self.steps.values(), *self.variants.values())
        changed = {key for changes in named for key in changes}
        if twice := (self.grid.keys() & self.random.keys()) | changed & {*self.grid, *self.random}:
            raise InputError(f"{min(twice)} is swept twice; name it in one place only")
        trials = math.prod(map(len, self.grid.values())) * (self.draws if self.random else 1)
        trials *= (1 + len(named)) * self.seeds * (self.folds or 1)
        if trials > MAX_TRIALS:
            raise InputError(f"that makes {trials:,} trials; a sweep takes at most {MAX_TRIALS:,}")

    def _named(self, config: ConfigDict) -> Iterator[ConfigDict]:
        """Yield the config itself, then each step and each variant of it."""
        yield config
        for name, changes in self.steps.items():
            yield (config := _changed(config, {"name": name, **changes}))
        for name, changes in self.variants.items():
            yield _changed(config, {"name": name, **changes})

    def _drawn(self, seed: int) -> list[dict[str, Any]]:
        """Draw each value from its own generator, so that more draws or keys change no others."""
        return [
            {
                key: _draw(key, source, random.Random(f"{seed} {number} {key}").random())
                for key, source in self.random.items()
            }
            for number in range(self.draws if self.random else 1)
        ]

    def _folds(self) -> list[Changes]:
        if self.folds is None:
            return [{}]
        return [{"data.folds": self.folds, "data.fold": n} for n in range(max(self.folds, 1))]


def _changed(config: ConfigDict, changes: Changes) -> ConfigDict:
    config = copy.deepcopy(config)
    apply_changes(config, changes)
    return config


def _draw(key: str, source: Any, quantile: float) -> Any:
    """Return the value at this quantile, from 0 to 1, of a list or a range."""
    if not isinstance(source, str) and hasattr(source, "__len__") and len(source):
        return source[int(quantile * len(source))]
    try:
        kind, *ends = str(source).split(":")
        low, high = map(int if kind == "int" else float, ends)
        if kind not in RANGES or not -math.inf < low < high < math.inf:
            raise ValueError(source)
        if kind == "int":
            return low + int(quantile * (high - low + 1))
        if kind == "log":
            value = math.exp(math.log(low) + quantile * math.log(high / low))
        else:
            value = low + quantile * (high - low)
    except ValueError:
        raise InputError(
            f"cannot draw {key} from '{source}'; give values to choose from, uniform:LOW:HIGH, "
            "int:LOW:HIGH, or log:LOW:HIGH with LOW above 0"
        ) from None
    return min(max(float(f"{value:.4g}"), low), high)  # Four digits are easy to type again.
