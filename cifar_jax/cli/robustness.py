"""`cifar-jax robustness`"""

import argparse

from cifar_jax.cli.arguments import (
    add_data,
    add_format,
    add_network,
    add_run,
    positive_int,
    print_json,
    print_table,
)
from cifar_jax.cli.evaluate import accuracy_line
from cifar_jax.reports.wording import estimate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_network(parser)
    add_data(parser)
    parser.add_argument("--split", choices=("train", "validation", "test"), default="validation")
    parser.add_argument(
        "--limit",
        type=positive_int,
        metavar="N",
        help="the size of the sample (default: 50 to 1,000, by the network's cost)",
    )
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.robustness import robustness

    result = robustness(args.run, args.split, args.limit, args.data, args.network)
    if args.format == "json":
        print_json(result)
        return
    print(accuracy_line(args.split, result | result["clean"]), end="\n\n")
    rows = [
        [
            change["name"],
            level["label"],
            estimate(level["accuracy"], level["accuracy_ci95"]),
            f"{level['confidence']:.1%}",
        ]
        for change in result["changes"]
        for level in change["levels"]
    ]
    print_table([["change", "strength", "accuracy (95% interval)", "confidence"], *rows])
