"""`cifar-jax evaluate`"""

import argparse
from collections.abc import Sequence
from typing import Any

from cifar_jax.cli.arguments import (
    add_data,
    add_format,
    add_model,
    add_network,
    print_json,
    print_table,
)
from cifar_jax.console import printable
from cifar_jax.reports.wording import CLASS_COLUMNS, class_cells, decimal, images

FIGURES = {
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "nll": "NLL",
    "ece": "ECE",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_network(parser)
    add_data(parser)
    parser.add_argument("--split", metavar="NAME", help="train, validation (the default) or test")
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.evaluate import evaluate
    from cifar_jax.reports.cautions import split_warnings

    metrics = evaluate(args.run, args.data, args.split, args.network)
    warnings = split_warnings(metrics["split"], metrics)
    if args.format == "json":
        print_json(metrics | {"warnings": warnings})
        return
    print(accuracy_line(metrics["split"], metrics))
    print(
        "  ".join(f"{words} {decimal(metrics[key])}" for key, words in FIGURES.items()), end="\n\n"
    )
    rows = [[row["name"], *class_cells(row)] for row in metrics["per_class"]]
    print_table([["class", *(title.lower() for title in CLASS_COLUMNS[:-1]), "F1"], *rows])
    if warnings:
        print()
    print_warnings(warnings)


def print_warnings(warnings: Sequence[str]) -> None:
    """They go to standard output, because the figure is not whole without them."""
    for sentence in warnings:
        print(f"warning: {printable(sentence)}")


def accuracy_line(split: str, metrics: dict[str, Any]) -> str:
    """One split's accuracy, with its count and its interval."""
    low, high = metrics["accuracy_ci95"]
    among = images(metrics["count"], group_count=metrics.get("group_count"))
    line = f"{split} accuracy: {metrics['accuracy']:.2%} of {among}"
    line += f" (95% interval {low:.2%} to {high:.2%})"
    if "accuracy_no_tta" in metrics:
        line += f"; {metrics['accuracy_no_tta']:.2%} without test-time views"
    return line + (
        "; not held out: the model trained on them" if metrics.get("all_trained_on") else ""
    )
