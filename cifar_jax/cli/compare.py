"""The `compare` command, and the table that it shares with `sweep`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cifar_jax.cli.arguments import add_format, add_overwrite, add_split, print_json
from cifar_jax.console import printable
from cifar_jax.files import encoded
from cifar_jax.runs.outputs import Output

if TYPE_CHECKING:
    from cifar_jax.reports.comparison import Comparison


def compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or sweep folders")
    add_split(parser, "validation", "test")
    parser.add_argument(
        "--against",
        choices=("best", "nearest"),
        default="best",
        help="test each row's difference from the best row (the default), or from the row above "
        "it whose settings are nearest to its own",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="HTML",
        help="where to write the page with the learning curves (default: under runs/compare/)",
    )
    add_overwrite(parser)
    add_format(parser)


def run_compare(args: argparse.Namespace) -> None:
    from cifar_jax.commands.compare import compare
    from cifar_jax.reports.html import to_html
    from cifar_jax.runs.identity import digest

    name = digest([args.runs, args.split, args.against])[:8]
    page = Output.choose(args.output, Path("runs", "compare", f"{name}.html"), args.overwrite)
    comparison = compare(args.runs, args.split, args.against)
    page.write(encoded(to_html(comparison.document())))
    print_comparison(comparison, page.path, args.format)


def print_comparison(comparison: "Comparison", page: Path, style: str) -> None:
    """Print the table as `text` or `json`, with the path of its HTML page."""
    if style == "json":
        print_json(comparison.as_json() | {"page": str(page)})
        return
    print(comparison)
    print(f"its first run: {printable(comparison.rows[comparison.best]['runs'][0])}")
    print(f"curves: {printable(str(page))}")
