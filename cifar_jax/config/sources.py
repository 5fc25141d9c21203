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
    """Return the names of the built-in recipes, in alphabetical order."""
    return sorted(path.stem for path in RECIPES.glob("*.py"))


def default_config() -> ConfigDict:
    """Return a config with every key at its default. Recipes start from this."""
    config = ConfigDict(type_safe=False)  # `checked` is stricter, and has clearer errors.
    for path, key in KEYS.items():
        assign(config, path, copy.deepcopy(key.default))
    return config


def get_config(name: str | os.PathLike[str]) -> ConfigDict:
    """Return the settings of a recipe or a config file, for you to change and pass to `train`.

    Args:
        name: A recipe's name, such as `"quickstart"`; or the path of a Python file that defines
            `get_config()`, which is run; or the path of a JSON file, such as a run's `config.json`.

    Returns:
        A new `ConfigDict` with every key. Those that the file leaves out have their defaults.
        Values are checked only when the config is used.

    Raises:
        InputError: If there is no such recipe or file, or the file fails or sets an unknown key.

    Example:
        >>> config = cifar_jax.get_config("quickstart")
        >>> config.data.source, config.train.epochs
        ('digits', 20)
        >>> config.train.epochs = 5
    """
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
    # A config built on a recipe inherits its name. Name it, and so its runs, after its own file.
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
