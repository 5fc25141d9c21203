"""The commands to use before training: `inspect` shows the data, and `summary` the network."""

import argparse
from pathlib import Path
from typing import Any

from cifar_jax.cli.arguments import add_config, add_format, add_overwrite, print_json, print_table
from cifar_jax.console import printable
from cifar_jax.reports.wording import LAYER_COLUMNS, layer_cells, shape

FINDINGS = {
    "duplicates": "Duplicates (images that repeat one in their own split)",
    "leaks": "Leaks (held-out images that repeat one in another split, or share its group)",
    "conflicts": "Conflicts (images that repeat one of another class)",
}


def inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a folder, archive, table or array file of labelled images, or a name such as cifar10",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="PNG",
        help="where to write the contact sheet, a grid of samples (default: under runs/inspect/)",
    )
    add_overwrite(parser)
    add_config(parser, default="scratch")
    add_format(parser)


def run_inspect(args: argparse.Namespace) -> None:
    from cifar_jax.commands.inspect import inspect

    found = inspect(args.config, args.output, overwrite=args.overwrite)
    (print_json if args.format == "json" else _print_data_set)(found)


def _print_data_set(found: dict[str, Any]) -> None:
    splits = found["splits"].values()
    rows = [[name, *(split["classes"][name] for split in splits)] for name in found["classes"]]
    print_table([["class", *found["splits"]], *rows, ["total", *(s["count"] for s in splits)]])

    shape = " x ".join(map(str, found["image_shape"]))
    lines = ["", f"Images: {shape}; pictures of other shapes are resized by {found['resize']}"]
    if found["mirror_is_safe"]:
        lines += ["Horizontal flips: on (a flipped picture seems to keep its class)"]
    else:
        lines += ["Horizontal flips: off (a flipped picture seems to change its class)"]
    groups = found["groups"]
    lines += [f"Images that share a group: {groups['grouped']:,}"]
    lines += [f"  by {evidence}" for evidence in groups["evidence"]]
    lines += [f"Skipped files: {len(found['skipped']):,}"]
    lines += [f"  {item['path']}: {item['reason']}" for item in found["skipped"]]
    for kind, title in FINDINGS.items():
        count, examples = found[kind]["count"], found[kind]["examples"]
        lines += [f"{title}: {count:,}"]
        for (first, second), (here, there) in zip(examples, found[kind]["splits"], strict=True):
            lines += [f"  {second} ({there}) repeats {first} ({here})"]
        if count > len(examples):
            lines += [f"  and {count - len(examples):,} more"]
    lines += [f"warning: {caveat}" for caveat in found["caveats"]]
    lines += [f"Contact sheet: {found['contact_sheet']}"]
    print("\n".join(map(printable, lines)))


def summary_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_format(parser)


def run_summary(args: argparse.Namespace) -> None:
    from cifar_jax.commands.summary import summary

    facts = summary(args.config)
    if args.format == "json":
        print_json(facts)
        return
    first = ["input", "", shape(facts["image_shape"]), "", ""]
    total = layer_cells(facts | {"name": "total", "kind": "", "shape": []})
    print_table([LAYER_COLUMNS, first, *map(layer_cells, facts["layers"]), total], text_columns=2)
    print(f"\ndepth: {facts['depth']} convolutions on the longest path")
    print(f"residual share: {facts['residual_share']:.0%} of the convolutions")
