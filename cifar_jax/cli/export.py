"""`cifar-jax export`"""

import argparse

from cifar_jax.cli.arguments import add_model, add_network, add_overwrite
from cifar_jax.console import notice, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_network(parser)
    parser.add_argument(
        "--format", required=True, choices=("onnx", "stablehlo", "npz", "torch", "bundle")
    )
    parser.add_argument(
        "--output", required=True, metavar="PATH", help="a file; for npz and torch, a folder"
    )
    add_overwrite(parser)
    parser.add_argument(
        "--with-pictures", action="store_true", help="keep your own pictures in a bundle's report"
    )


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.export import export

    done = export(
        args.run,
        args.format,
        args.output,
        overwrite=args.overwrite,
        with_pictures=args.with_pictures,
        network=args.network,
    )
    notice(f"checked: its probabilities are within {done.difference:.1e} of `predict`'s")
    for path in done.files:
        print(printable(str(path)))
