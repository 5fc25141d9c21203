"""`cifar-jax audit`"""

import argparse
import sys

from cifar_jax.cli.arguments import (
    add_data,
    add_format,
    add_network,
    add_run,
    positive_int,
    print_json,
    print_table,
)
from cifar_jax.console import notice
from cifar_jax.files import csv_text

COLUMNS = ("id", "label", "suggestion", "score")
SHOWN = 20  # as text; the other formats have every image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_network(parser)
    add_data(parser)
    parser.add_argument("--split", choices=("train", "validation", "test"), default="train")
    parser.add_argument(
        "--folds", type=positive_int, metavar="N", help="for the training split (default: 2)"
    )
    parser.add_argument(
        "--stand-in",
        metavar="NAME|FILE",
        help="the recipe that each fold trains (default: a narrow `fast`)",
    )
    add_format(parser, "csv")


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.audit import audit

    rows = audit(args.run, args.split, args.folds, args.stand_in, args.data, args.network)
    cells = [[row["id"], row["label"], row["suggestion"], f"{row['score']:.6f}"] for row in rows]
    if args.format == "json":
        print_json(rows)
    elif args.format == "csv":
        sys.stdout.write(csv_text(COLUMNS, cells))
    else:
        print_table([COLUMNS, *cells[:SHOWN]])
        if len(rows) > SHOWN:
            notice(f"these are the {SHOWN} most doubtful of {len(rows):,}; --format=csv lists all")
