"""`cifar-jax summary`"""

import argparse

from cifar_jax.cli.arguments import add_config, add_format, print_json, print_table
from cifar_jax.reports.wording import LAYER_COLUMNS, layer_cells, shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.summary import summary

    facts = summary(args.config)
    if args.format == "json":
        print_json(facts)
        return
    first = ["input", "", shape(facts["image_shape"]), "", ""]
    total = layer_cells(facts | {"name": "total", "kind": "", "shape": []})
    print_table([LAYER_COLUMNS, first, *map(layer_cells, facts["layers"]), total], words=2)
    print(f"\ndepth: {facts['depth']} convolutions on the longest path")
    print(f"residual share: {facts['residual_share']:.0%} of the convolutions")
