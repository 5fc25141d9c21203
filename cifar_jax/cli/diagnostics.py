"""The commands that look for a model's weaknesses: `explain`, `robustness` and `audit`."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

from cifar_jax.cli.arguments import (
    add_data,
    add_format,
    add_network,
    add_overwrite,
    add_run,
    add_split,
    positive_int,
    print_json,
    print_table,
)
from cifar_jax.cli.results import accuracy_line
from cifar_jax.console import notice, printable
from cifar_jax.files import csv_text
from cifar_jax.reports.wording import estimate

REGIONS = (
    ("top left", "top", "top right"),
    ("left", "centre", "right"),
    ("bottom left", "bottom", "bottom right"),
)


def explain_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_network(parser)
    add_data(parser)
    parser.add_argument(
        "paths",
        metavar="IMAGE",
        nargs="*",
        help="pictures, folders or archives (default: a sample of the validation split)",
    )
    parser.add_argument(
        "--class",
        dest="class_name",
        metavar="NAME",
        help="explain this class instead of the predicted one",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="where to write the heat maps, as a PNG (default: RUN/figures/explain.png)",
    )
    add_overwrite(parser)
    add_format(parser)


def run_explain(args: argparse.Namespace) -> None:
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
        [
            row["path"],
            row["class"],
            f"{row['confidence']:.2%}",
            *map(_region, row["peaks"].values()),
        ]
        for row in result["images"]
    ]
    print_table([["image", "class", "confidence", *result["methods"]], *rows])
    print(printable(f"Heat maps: {result['picture']}"))


def _region(peak: dict[str, float] | None) -> str:
    return REGIONS[int(3 * peak["y"])][int(3 * peak["x"])] if peak else "nowhere"


def robustness_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_network(parser)
    add_data(parser)
    add_split(parser, "validation", "train", "test")
    parser.add_argument(
        "--limit",
        type=positive_int,
        metavar="N",
        help="how many images to use (default: 50 to 1,000, fewer for a slower network)",
    )
    add_format(parser)


def run_robustness(args: argparse.Namespace) -> None:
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


AUDIT_COLUMNS = ("id", "label", "suggestion", "score")
ROWS_AS_TEXT = 20  # JSON and CSV list every image.


def audit_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_network(parser)
    add_data(parser)
    add_split(parser, "train", "validation", "test")
    parser.add_argument(
        "--folds",
        type=positive_int,
        metavar="N",
        help="cut the training split into N folds, and judge each by a model that is trained on "
        "the others (default: 10 with a pretrained backbone, else 2)",
    )
    parser.add_argument(
        "--stand-in",
        dest="proxy_model",
        metavar="NAME|FILE",
        help="the recipe of those models (default: a linear head on the run's pretrained backbone, "
        "or without one a narrow version of `fast`)",
    )
    add_format(parser, "csv")


def run_audit(args: argparse.Namespace) -> None:
    from cifar_jax.commands.audit import audit

    rows = audit(args.run, args.split, args.folds, args.proxy_model, args.data, args.network)
    cells = [[row.id, row.label, row.suggestion, f"{row.score:.6f}"] for row in rows]
    if args.format == "json":
        print_json([asdict(row) for row in rows])
    elif args.format == "csv":
        sys.stdout.write(csv_text(AUDIT_COLUMNS, cells))
    else:
        print_table([AUDIT_COLUMNS, *cells[:ROWS_AS_TEXT]])
        if len(rows) > ROWS_AS_TEXT:
            notice(
                f"these are the {ROWS_AS_TEXT} most doubtful labels of {len(rows):,}; "
                "--format=csv lists them all"
            )
