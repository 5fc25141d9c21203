"""`cifar-jax train`"""

import argparse

from cifar_jax.cli.arguments import add_config, add_format, print_json
from cifar_jax.cli.evaluate import accuracy_line
from cifar_jax.console import printable
from cifar_jax.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--workdir", metavar="DIR", help="the run folder; by default under runs/")
    add_format(parser)


def run(args: argparse.Namespace) -> None:
    from cifar_jax.workflows.train import train

    result = train(args.config, args.workdir)
    metrics = result.metrics
    if args.format == "json":
        print_json({"workdir": str(result.workdir), **metrics})
        return
    print(f"best epoch: {metrics['best_epoch']} of {metrics['epochs']}")
    for name in ("validation", "test"):
        if metrics[name]:
            print(accuracy_line(name, metrics[name]))
    if metrics["validation"] and not metrics["test"]:
        print("no test figure; validation chose the epoch, so its figure is optimistic")
    print(f"results: {printable(str(result.workdir))}")
    print(f"report: {printable(str(Run(result.workdir).report))}")
