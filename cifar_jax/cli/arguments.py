"""Arguments and output that several commands share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cifar_jax.console import aligned
from cifar_jax.errors import InputError
from cifar_jax.runs.folder import Run

OVERRIDE = "--config."


def add_config(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """After parsing, `args.config` is the checked config with its overrides applied."""
    parser.add_argument(
        "--config",
        default=default,
        required=default is None,
        metavar="NAME|FILE",
        help="a recipe's name, or a .py or .json file; change any key with --config.KEY=VALUE",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that `train` printed")


def add_model(parser: argparse.ArgumentParser) -> None:
    """RUN, for the commands that need only its model and so take an export too."""
    parser.add_argument(
        "run",
        metavar="RUN",
        help="the folder that `train` printed, its model/, a bundle, or an npz or torch export",
    )


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--network",
        metavar="FILE.py:NAME",
        help="your own network's code, if the program stored with the model no longer opens",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="SOURCE",
        help="other labelled images, or the run's own if they have moved",
    )


def add_format(parser: argparse.ArgumentParser, *others: str) -> None:
    parser.add_argument("--format", choices=("text", "json", *others), default="text")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that have the output's name"
    )


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 1")
    return int(text)


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    overrides = [word for word in argv if word.startswith(OVERRIDE)]
    for word in overrides:
        if "=" not in word:
            raise InputError(f"{word} needs its value after an equals sign: {word}=VALUE")
    args = parser.parse_intermixed_args([word for word in argv if word not in overrides])
    if "config" in args:
        args.config = _config(args, overrides)
    elif overrides:
        parser.error(f"this command takes no config, so {overrides[0]} has no meaning")
    return args


def _config(args: argparse.Namespace, overrides: Sequence[str]) -> Any:
    from cifar_jax.config import apply_overrides, checked, get_config

    config = get_config(_own_config(args.run) if args.config is None else args.config)
    if "run" in args:  # the network is trained already, so no code will be imported
        config.model.name = str(config.model.name)
    pairs = (word.removeprefix(OVERRIDE).partition("=") for word in overrides)
    changes = {key: text for key, _, text in pairs}
    if "run" in args and (idle := [key for key in changes if not key.startswith("grade.")]):
        raise InputError(f"{idle[0]} cannot change a finished run; only the grade keys can be set")
    apply_overrides(config, changes)
    return checked(config)


def _own_config(run: str) -> Path:
    from cifar_jax.inference.opening import as_folder

    return Run.open(as_folder(Path(run).expanduser())).config


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[Any]], words: int = 1) -> None:
    print(aligned(rows, words))
