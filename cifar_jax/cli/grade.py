"""`cifar-jax grade`"""

import argparse

from cifar_jax.cli.arguments import add_format, add_run, print_json, print_table
from cifar_jax.cli.evaluate import accuracy_line, print_warnings
from cifar_jax.console import printable
from cifar_jax.errors import CifarJaxError

GATES = {
    "min_accuracy": ("test accuracy", "at least", "{:.2%}"),
    "min_depth": ("depth", "at least", "{}"),
    "max_parameters": ("parameters", "at most", "{:,}"),
    "min_residual_share": ("residual share", "at least", "{:.1%}"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--config",
        metavar="NAME|FILE",
        help="whose gates to use, if not the run's own; set one with --config.grade.KEY=VALUE",
    )
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.commands.grade import grade

    result = grade(args.run, args.config)
    if args.format == "json":
        print_json(result)
    else:
        rows = [["gate", "needed", "measured", ""]]
        for gate in result["gates"]:
            words, side, form = GATES[gate["name"]]
            needed, measured = (form.format(gate[key]) for key in ("limit", "value"))
            rows.append([words, f"{side} {needed}", measured, "pass" if gate["passed"] else "FAIL"])
        print(f"data: {printable(result['source'])}")
        for split, scores in result["measured"].items():
            print(accuracy_line(split, scores))
        print_warnings(result["caveats"])
        if result["gates"]:
            print_table(rows)
        if result["score"] is not None:
            print(f"score: {result['score']:g}")
    if missed := [GATES[gate["name"]][0] for gate in result["gates"] if not gate["passed"]]:
        raise CifarJaxError(f"the run misses its gate for {' and '.join(missed)}")
