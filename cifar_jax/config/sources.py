"""Where configs come from: the defaults, a recipe, a Python file or a run's config.json."""

import copy
import os
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cifar_jax.config.checks import Unconfirmed, assign, flatten, require_known
from cifar_jax.config.schema import KEYS
from cifar_jax.errors import InputError
from cifar_jax.files import read_json

_INSTALLED = Path(__file__).parent / "recipes"  # where a wheel puts configs/
RECIPES = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "configs"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.py"))


def default_config() -> ConfigDict:
    """Every key at its default: what a recipe starts from."""
    config = ConfigDict(type_safe=False)  # the keys' own kinds are stricter, and say more
    for path, key in KEYS.items():
        assign(config, path, copy.deepcopy(key.default))
    return config


def get_config(name: str | os.PathLike[str]) -> ConfigDict:
    """A recipe by name, a Python file with a `get_config()`, or a run's config.json."""
    path = RECIPES / f"{name}.py" if name in recipe_names() else Path(name).expanduser()
    if path.suffix not in (".py", ".json") or not path.is_file():
        raise InputError(
            f"no recipe or config file '{name}'; give a .py or .json file, or one of "
            + ", ".join(recipe_names())
        )
    given = read_json(path) if path.suffix == ".json" else _run_file(path)
    if not isinstance(given, Mapping | ConfigDict):
        raise InputError(f"{path} must give a config, not {type(given).__name__}")
    config = default_config()
    for key, value in flatten(given).items():
        require_known(key)
        assign(config, key, value)
    if path.suffix == ".json" and ":" in str(config.model.name):
        config.model.name = Unconfirmed(config.model.name)
    # A variant inherits its base's name, which would file its runs under the base.
    if config.name in (KEYS["name"].default, *(recipe_names() if path.suffix == ".py" else ())):
        config.name = re.sub(r"\W", "_", path.stem)
    return config


def _run_file(path: Path) -> Any:
    try:
        return runpy.run_path(str(path))["get_config"]()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"get_config() in {path} failed or is missing: {error!r}") from error
