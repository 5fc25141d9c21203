"""Arguments and output that several commands share."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from cifar_jax.console import printable
from cifar_jax.errors import InputError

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


def add_format(parser: argparse.ArgumentParser, *others: str) -> None:
    parser.add_argument("--format", choices=("text", "json", *others), default="text")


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
        from cifar_jax.config import apply_overrides, checked, get_config

        config = get_config(args.config)
        pairs = (word.removeprefix(OVERRIDE).partition("=") for word in overrides)
        apply_overrides(config, {key: text for key, _, text in pairs})
        args.config = checked(config)
    elif overrides:
        parser.error(f"this command takes no config, so {overrides[0]} has no meaning")
    return args


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """Aligned columns: the first to the left, the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())
