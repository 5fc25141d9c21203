"""The commands that score or share a model: `evaluate`, `grade`, `report` and `export`."""

import argparse
from collections.abc import Sequence
from typing import Any

from cifar_jax.cli.arguments import (
    add_data,
    add_format,
    add_model,
    add_network,
    add_overwrite,
    add_run,
    print_json,
    print_table,
)
from cifar_jax.console import notice, printable
from cifar_jax.errors import CifarJaxError
from cifar_jax.reports.wording import (
    CLASS_COLUMNS,
    class_cells,
    cross_validation_in_words,
    decimal,
    images,
)

METRIC_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "nll": "NLL",
    "ece": "ECE",
}


def evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_network(parser)
    add_data(parser)
    parser.add_argument(
        "--split",
        metavar="NAME",
        help="the split to score: train, validation (the default) or test",
    )
    add_format(parser)


def run_evaluate(args: argparse.Namespace) -> None:
    from cifar_jax.commands.evaluate import evaluate
    from cifar_jax.reports.cautions import split_warnings
    from cifar_jax.runs.records import ClassScores, from_json

    metrics = evaluate(args.run, args.data, args.split, args.network)
    warnings = split_warnings(metrics["split"], metrics)
    if args.format == "json":
        print_json(metrics | {"warnings": warnings})
        return
    print(accuracy_line(metrics["split"], metrics))
    if folds := metrics.get("cross_validation_folds"):
        print(cross_validation_in_words(folds))
    print(
        "  ".join(f"{words} {decimal(metrics[key])}" for key, words in METRIC_NAMES.items()),
        end="\n\n",
    )
    rows = [
        [row["name"], *class_cells(from_json(row, ClassScores))] for row in metrics["per_class"]
    ]
    print_table([["class", *(title.lower() for title in CLASS_COLUMNS[:-1]), "F1"], *rows])
    if warnings:
        print()
    print_warnings(warnings)


def print_warnings(warnings: Sequence[str]) -> None:
    """Print them on standard output, so that a redirected result keeps its warnings."""
    for sentence in warnings:
        print(f"warning: {printable(sentence)}")


def accuracy_line(split: str, metrics: dict[str, Any]) -> str:
    """Describe one split's accuracy in a line, with its image count and its 95% interval."""
    low, high = metrics["accuracy_ci95"]
    among = images(metrics["count"], group_count=metrics.get("group_count"))
    split = "cross-validated" if metrics.get("cross_validation_folds") else split
    line = f"{split} accuracy: {metrics['accuracy']:.2%} of {among}"
    line += f" (95% interval {low:.2%} to {high:.2%})"
    if "accuracy_no_tta" in metrics:
        line += f"; {metrics['accuracy_no_tta']:.2%} without test-time augmentation"
    return line + (
        "; not held out: the model trained on them" if metrics.get("all_trained_on") else ""
    )


# For each `grade` key: its name in the table, which side of the limit passes, and its format.
REQUIREMENTS = {
    "min_accuracy": ("test accuracy", "at least", "{:.2%}"),
    "min_depth": ("depth", "at least", "{}"),
    "max_parameters": ("parameters", "at most", "{:,}"),
    "min_residual_share": ("residual share", "at least", "{:.1%}"),
}


def grade_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--config",
        metavar="NAME|FILE",
        help="take the requirements from this config instead of the run's own; set a single one "
        "with --config.grade.KEY=VALUE",
    )
    add_format(parser)


def run_grade(args: argparse.Namespace) -> None:
    from cifar_jax.commands.grade import grade

    result = grade(args.run, args.config)
    if args.format == "json":
        print_json(result)
    else:
        rows = [["requirement", "needed", "measured", ""]]
        for requirement in result["gates"]:
            title, side, form = REQUIREMENTS[requirement["name"]]
            needed, measured = (form.format(requirement[key]) for key in ("limit", "value"))
            rows.append(
                [title, f"{side} {needed}", measured, "pass" if requirement["passed"] else "FAIL"]
            )
        print(f"data: {printable(result['source'])}")
        for split, scores in result["measured"].items():
            print(accuracy_line(split, scores))
        print_warnings(result["caveats"])
        if result["gates"]:
            print_table(rows)
        if result["score"] is not None:
            print(f"score: {result['score']:g}")
    if missed := [REQUIREMENTS[r["name"]][0] for r in result["gates"] if not r["passed"]]:
        raise CifarJaxError(f"the run does not meet the requirement for {' and '.join(missed)}")


def report_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run_report(args: argparse.Namespace) -> None:
    from cifar_jax.commands.report import report

    print(printable(str(report(args.run))))


def export_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_network(parser)
    parser.add_argument(
        "--format",
        required=True,
        choices=("onnx", "stablehlo", "npz", "torch", "bundle"),
        help="what to write; a bundle is a zip of the model and its report, for sharing",
    )
    parser.add_argument(
        "--output",
        required=True,
        metavar="PATH",
        help="the file to write, or the folder for npz and torch",
    )
    add_overwrite(parser)
    parser.add_argument(
        "--with-pictures", action="store_true", help="keep your own pictures in a bundle's report"
    )


def run_export(args: argparse.Namespace) -> None:
    from cifar_jax.commands.export import export

    done = export(
        args.run,
        args.format,
        args.output,
        overwrite=args.overwrite,
        with_pictures=args.with_pictures,
        network=args.network,
    )
    notice(f"checked: the export's probabilities are within {done.difference:.1e} of `predict`'s")
    for path in done.files:
        print(printable(str(path)))
