"""The `sweep` command, and how its `KEY=VALUE` arguments are read."""

import argparse
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cifar_jax.cli.arguments import OVERRIDE, add_config, add_format, positive_int, print_json
from cifar_jax.cli.compare import print_comparison
from cifar_jax.errors import InputError

REPEATABLE = {
    "--grid": (
        "KEY=A,B,...",
        "try each of these values; put brackets round a value that has commas",
    ),
    "--random": (
        "KEY=RANGE",
        "draw values at random from A,B,..., log:LOW:HIGH, uniform:LOW:HIGH or int:LOW:HIGH",
    ),
    "--step": ("'NAME: KEY=VALUE ...'", "try a named change on top of the earlier --step changes"),
    "--variant": (
        "'NAME: KEY=VALUE ...'",
        "try a named change alone, on top of any --step changes",
    ),
}


def sweep_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    for flag, (form, meaning) in REPEATABLE.items():
        parser.add_argument(flag, action="append", default=[], metavar=form, help=meaning)
    parser.add_argument(
        "--draws",
        type=positive_int,
        metavar="N",
        help="how many times --random draws (default: 10)",
    )
    parser.add_argument(
        "--seeds",
        type=positive_int,
        default=1,
        metavar="N",
        help="train each setting with N seeds (default: 1)",
    )
    parser.add_argument(
        "--folds", type=positive_int, metavar="K", help="cross-validate each setting on K folds"
    )
    parser.add_argument(
        "--test",
        choices=("winner", "all", "none"),
        help="which settings to score on the test split (default: winner)",
    )
    parser.add_argument(
        "--shard",
        type=_shard,
        default=(0, 1),
        metavar="I/N",
        help="divide the trials among N jobs, and run those of job I, counted from 0",
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="the sweep's folder (default: under runs/)"
    )
    add_format(parser)


def run_sweep(args: argparse.Namespace) -> None:
    from cifar_jax.experiments.space import Space

    if args.draws and not args.random:
        raise InputError("--draws has no meaning without --random")
    space: dict[str, Any] = {
        "grid": {key: _values(key, text) for key, text in _pairs(args.grid).items()},
        "random": {
            key: text if re.fullmatch(r"\w+:[^,:]+:[^,:]+", text) else _values(key, text)
            for key, text in _pairs(args.random).items()
        },
        "steps": _named(args.step),
        "variants": _named(args.variant),
        "draws": args.draws or Space.draws,
        "seeds": args.seeds,
        "folds": args.folds,
    }
    Space(**space).configs(args.config)  # Report mistakes before the slow import of JAX.

    from cifar_jax.commands.sweep import sweep

    if result := sweep(args.config, args.workdir, test=args.test, shard=args.shard, **space):
        print_comparison(result, Path(result, "comparison.html"), args.format)
    elif args.format == "json":
        print_json(None)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"'{text}' is not I/N with I from 0 to N - 1")
    return int(found[1]), int(found[2])


def _pairs(words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        key, _, text = map(str.strip, word.removeprefix(OVERRIDE).partition("="))
        key = key.removeprefix("config.")
        if not text or key in pairs:
            raise InputError(f"cannot use '{word}'; name each key once, as KEY=VALUE")
        pairs[key] = text
    return pairs


def _values(key: str, text: str) -> list[Any]:
    """Parse a list of values, split at the commas that are outside all brackets."""
    from cifar_jax.config.overrides import parse_value

    parts: list[str] = []
    for fragment in text.split(","):
        if parts and sum(map(parts[-1].count, "([{")) > sum(map(parts[-1].count, ")]}")):
            parts[-1] += f",{fragment}"
        elif fragment.strip():
            parts.append(fragment)
    return [parse_value(key, part.strip()) for part in parts]


def _named(texts: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Parse each `NAME: KEY=VALUE ...` into a name and its changes to the config."""
    from cifar_jax.config.overrides import parse_value

    named: dict[str, dict[str, Any]] = {}
    for text in texts:
        found = re.fullmatch(r"\s*([^:=]+?)\s*:(.*=.*)", text, re.S)
        if not found or (name := "_".join(found[1].split())) in named:
            raise InputError(f"cannot use '{text}'; write 'NAME: KEY=VALUE ...', with a new name")
        try:
            pairs = _pairs(shlex.split(found[2]))
        except ValueError as error:
            raise InputError(f"in '{text}': {error}") from error
        named[name] = {key: parse_value(key, value) for key, value in pairs.items()}
    return named
