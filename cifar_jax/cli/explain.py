"""`cifar-jax explain`"""

import argparse
from pathlib import Path

from cifar_jax.cli.arguments import (
    add_data,
    add_format,
    add_network,
    add_overwrite,
    add_run,
    print_json,
    print_table,
)
from cifar_jax.console import printable

PLACES = (
    ("top left", "top", "top right"),
    ("left", "centre", "right"),
    ("bottom left", "bottom", "bottom right"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_network(parser)
    add_data(parser)
    parser.add_argument(
        "paths",
        metavar="IMAGE",
        nargs="*",
        help="pictures, folders or archives; by default a sample of validation",
    )
    parser.add_argument(
        "--class", dest="class_name", metavar="NAME", help="explain this class, not the prediction"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="a PNG (default: RUN/figures/explain.png)"
    )
    add_overwrite(parser)
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.explain import explain

    result = explain(
        args.run,
        args.paths,
        args.class_name,
        args.output,
        overwrite=args.overwrite,
        data=args.data,
        network=args.network,
    )
    if args.format == "json":
        print_json(result)
        return
    rows = [
        [row["path"], row["class"], f"{row['confidence']:.2%}", *map(_place, row["peaks"].values())]
        for row in result["images"]
    ]
    print_table([["image", "class", "confidence", *result["methods"]], *rows])
    print(printable(f"Picture: {result['picture']}"))


def _place(peak: dict[str, float] | None) -> str:
    return PLACES[int(3 * peak["y"])][int(3 * peak["x"])] if peak else "nowhere"
