"""`cifar-jax summary`"""

import argparse

from cifar_jax.cli.arguments import add_config, add_format, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.workflows.summary import summary

    facts = summary(args.config)
    if args.format == "json":
        print_json(facts)
        return
    rows = [
        [
            layer["name"],
            layer["kind"],
            _size(layer["shape"]),
            f"{layer['parameters']:,}",
            f"{layer['flops']:,}",
        ]
        for layer in facts["layers"]
    ]
    header = ["layer", "kind", "output", "parameters", "FLOPs"]
    total = ["total", "", "", f"{facts['parameters']:,}", f"{facts['flops']:,}"]
    print_table([header, ["input", "", _size(facts["image_shape"]), "", ""], *rows, total])
    print(f"\ndepth: {facts['depth']} convolutions on the longest path")
    print(f"residual share: {facts['residual_share']:.0%} of the convolutions")


def _size(shape: list[int]) -> str:
    return " x ".join(map(str, shape))
