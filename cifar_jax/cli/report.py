"""`cifar-jax report`"""

import argparse

from cifar_jax.cli.arguments import add_run
from cifar_jax.console import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.report import report

    print(printable(str(report(args.run))))
