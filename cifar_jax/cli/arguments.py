"""The arguments and the output formats that several commands share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cifar_jax.console import aligned
from cifar_jax.errors import InputError
from cifar_jax.runs.folder import Run

OVERRIDE = "--config."
SOURCE_RECIPE = "probe"  # for a command that is given a SOURCE and no --config


def add_config(
    parser: argparse.ArgumentParser, default: str | None = None, optional: bool = False
) -> None:
    """Add `--config`. `parse` replaces its value with the config itself, overrides applied."""
    parser.add_argument(
        "--config",
        default=default,
        required=default is None and not optional,
        metavar="NAME|FILE",
        help="a recipe's name, such as probe, finetune or fast (see docs/recipes.md), or a "
        ".py or .json config file; override any key of docs/config.md with --config.KEY=VALUE"
        + (f" (default: {default})" if default else ""),
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    """Add RUN, for the commands that need a whole run folder."""
    parser.add_argument("run", metavar="RUN", help="a run folder, as written by `train`")


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add RUN, for the commands that need only the model, and so also accept an export."""
    parser.add_argument(
        "run",
        metavar="RUN",
        help="a run folder, its model/ folder, or an export in the bundle, npz or torch format",
    )


def add_network(parser: argparse.ArgumentParser) -> None:
    """Add `--network`, with which users allow their own network's code to be imported."""
    parser.add_argument(
        "--network",
        metavar="FILE.py:NAME",
        help="the code of your own network; needed only if the compiled copy that was saved with "
        "the model can no longer be loaded",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add `--data`, which replaces the run's own data source."""
    parser.add_argument(
        "--data",
        metavar="SOURCE",
        help="use these labelled images: another data set, or the run's own if it has moved",
    )


def add_format(parser: argparse.ArgumentParser, *others: str) -> None:
    """Add `--format`, which takes `text`, `json` and any `others`."""
    parser.add_argument(
        "--format",
        choices=("text", "json", *others),
        default="text",
        help="how to print the result (default: text)",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`, for the commands that have an `--output`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the output if it already exists"
    )


def add_split(parser: argparse.ArgumentParser, default: str, *others: str) -> None:
    """Add `--split`, which names `default` or one of the `others`."""
    parser.add_argument(
        "--split",
        choices=(default, *others),
        default=default,
        help=f"the split to use (default: {default})",
    )


def positive_int(text: str) -> int:
    """The argparse type of a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 1")
    return int(text)


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command's arguments, including any `--config.KEY=VALUE` overrides.

    Raises InputError if an argument or the config is wrong.
    """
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

    name, source = args.config, getattr(args, "source", None)
    if source == "":
        raise InputError("SOURCE is empty; give a path or a data set's name")
    if name is None and "run" not in args and source is None:
        raise InputError(
            "give your pictures, as in `cifar-jax train photos/`, or a recipe, as in "
            "`cifar-jax train --config=quickstart`"
        )
    if name is None:
        name = _own_config(args.run) if "run" in args else SOURCE_RECIPE
    config = get_config(name)
    if "run" in args:  # The network is already trained, so its code will not be imported.
        config.model.name = str(config.model.name)
    pairs = (word.removeprefix(OVERRIDE).partition("=") for word in overrides)
    changes = {key: text for key, _, text in pairs}
    if "run" in args and (refused := [key for key in changes if not key.startswith("grade.")]):
        raise InputError(
            f"{refused[0]} cannot change a finished run; only the grade keys can be set"
        )
    if source is not None and changes.pop("data.source", source) != source:
        raise InputError(f"give either SOURCE or {OVERRIDE}data.source, and not both")
    apply_overrides(config, changes)
    if source is not None:
        config.data.source = source
    return checked(config)


def _own_config(run: str) -> Path:
    from cifar_jax.inference.opening import as_folder

    return Run.open(as_folder(Path(run).expanduser())).config


def print_json(content: Any) -> None:
    """Print the result as JSON on standard output."""
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[Any]], text_columns: int = 1) -> None:
    """Print aligned rows. The first `text_columns` are aligned left, and the rest right."""
    print(aligned(rows, text_columns))
