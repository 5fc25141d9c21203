"""The `train` command, on one machine or several."""

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING

from cifar_jax.cli.arguments import SOURCE_RECIPE, add_config, add_format, positive_int, print_json
from cifar_jax.cli.results import accuracy_line, print_warnings
from cifar_jax.console import printable
from cifar_jax.errors import InputError
from cifar_jax.reports.wording import cross_validation_in_words, images
from cifar_jax.runs.folder import Run

if TYPE_CHECKING:
    from cifar_jax.commands.train import Result
    from cifar_jax.runs.records import NoiseCounts, NoiseFigures


def train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="your labelled pictures, such as a folder with a folder for each class; without "
        f"--config, the recipe is {SOURCE_RECIPE}",
    )
    add_config(parser, optional=True)
    parser.add_argument("--workdir", metavar="DIR", help="the run folder (default: under runs/)")
    add_format(parser)
    several = parser.add_argument_group("training on several machines (run the command on each)")
    several.add_argument(
        "--distributed",
        action="store_true",
        help="find the other machines through Slurm, MPI or Cloud TPU",
    )
    several.add_argument(
        "--coordinator",
        metavar="HOST:PORT",
        help="the address of the first machine, for use without --distributed",
    )
    several.add_argument(
        "--processes",
        type=positive_int,
        metavar="N",
        help="with --coordinator: how many processes take part",
    )
    several.add_argument(
        "--process-id",
        type=int,
        metavar="I",
        help="with --coordinator: which of them this is, counted from 0",
    )


def run_train(args: argparse.Namespace) -> None:
    _check_hosts(args)

    from cifar_jax.commands.train import train
    from cifar_jax.devices import hosts

    if args.distributed or args.coordinator:
        _keep_standard_output_for_results()
        hosts.join(args.coordinator, args.processes, args.process_id)
    result = train(args.config, args.workdir)
    if hosts.is_leader():
        _print(result, args.format)


def _check_hosts(args: argparse.Namespace) -> None:
    given = [value is not None for value in (args.coordinator, args.processes, args.process_id)]
    if any(given) and not (
        all(given)
        and 0 <= args.process_id < args.processes
        and re.fullmatch(r".+:\d{1,5}", args.coordinator)
    ):
        raise InputError(
            "give all of --coordinator=HOST:PORT, --processes=N and --process-id=I, with I from 0 "
            "to N - 1"
        )


def _keep_standard_output_for_results() -> None:
    """Send C++ libraries' output to standard error: Gloo and NCCL log on standard output."""
    sys.stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)


def _print(result: "Result", style: str) -> None:
    from cifar_jax.reports.cautions import run_warnings
    from cifar_jax.reports.facts import Facts, is_held_out
    from cifar_jax.reports.sections.probes import convexity_verdict

    facts = Facts.read(Run(result.workdir))
    metrics, warnings = facts.metrics, run_warnings(facts)
    if style == "json":
        print_json({"workdir": str(result.workdir), **result.metrics, "warnings": warnings})
        return
    if not metrics.head_penalty:
        print(f"best epoch: {metrics.best_epoch} of {metrics.epochs}")
    for name, scores in metrics.splits.items():
        if is_held_out(name, scores):
            print(accuracy_line(name, result.metrics[name]))
            if folds := scores.cross_validation_folds:
                print(cross_validation_in_words(folds))
    if check := metrics.convexity:
        print(
            f"convexity check: {convexity_verdict(check)} ({check.negative_weights:,} negative "
            f"weights; {check.violations:,} of {check.inequalities:,} inequalities broken)"
        )
    if noise := metrics.label_noise:
        print(f"{noise.changed:.1%} of the training labels were changed; no others were")
        print(_noise_line("best", noise.best, noise.counts))
        print(_noise_line("last", noise.last, noise.counts))
    print_warnings(warnings)
    print(f"results: {printable(str(result.workdir))}")
    print(f"report: {printable(str(Run(result.workdir).report))}")


def _noise_line(which: str, figures: "NoiseFigures", counts: "NoiseCounts | None") -> str:
    among = (counts.validation, counts.wrong_labels) if counts else (None, None)
    parts = (
        (figures.validation_accuracy, "validation accuracy", among[0]),
        (figures.wrong_labels_memorised, "of the wrong labels memorised", among[1]),
    )
    shown = [
        f"{share:.2%} {words}" + (f" ({images(count)})" if count else "")
        for share, words, count in parts
        if share is not None
    ]
    return f"  {which} epoch ({figures.epoch}): {', '.join(shown)}"
