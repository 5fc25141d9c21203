"""The command line: parse the arguments and print the result. The work is done in `commands/`.

Each command in `COMMANDS` has two functions in its module: `NAME_arguments(parser)` declares its
options, and `run_NAME(args)` carries it out. The second imports from `commands/` only when it is
called, so that `--help` and config errors never wait for JAX to load.
"""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple, NoReturn

from cifar_jax.cli.process import (
    BROKEN_PIPE,
    INTERRUPTED,
    checked_output,
    exit_now,
    quiet_interrupts,
)
from cifar_jax.console import printable
from cifar_jax.errors import CifarJaxError, InputError, LostHost


class Command(NamedTuple):
    """What `--help` says about a command, and where its code is."""

    module: str  # in this package
    purpose: str
    example: str  # the arguments that follow the command's name


COMMANDS = {
    "train": Command(
        "train",
        "Train a model, test it once and write a report. Run it again to resume.",
        "--config=quickstart --workdir=runs/digits",
    ),
    "predict": Command(
        "predict",
        "Classify pictures, or whole folders or archives of them.",
        "runs/digits seven.png --top-k=3",
    ),
    "embed": Command(
        "predict",
        "Write the features that a model's head sees of each picture.",
        "runs/digits seven.png --output=features.npz",
    ),
    "evaluate": Command(
        "results",
        "Score a saved model, by default on its validation split.",
        "runs/digits --split=test",
    ),
    "summary": Command(
        "previews", "List each layer's output size, parameters and FLOPs.", "--config=resnet"
    ),
    "inspect": Command(
        "previews",
        "Check your data: counts, samples, unreadable files, duplicates and leaks.",
        "photos/ --config=finetune",
    ),
    "report": Command(
        "results", "Rebuild a run's report from the files in its folder.", "runs/digits"
    ),
    "explain": Command(
        "diagnostics",
        "Draw heat maps of the parts of a picture that decide its prediction.",
        "runs/digits seven.png",
    ),
    "robustness": Command(
        "diagnostics",
        "Measure accuracy under corruptions, changes of light or view, and attacks.",
        "runs/digits --limit=100",
    ),
    "audit": Command(
        "diagnostics",
        "Rank images by how likely their label is to be wrong.",
        "runs/digits --split=validation",
    ),
    "sweep": Command(
        "sweep",
        "Train with many settings, compare them on validation, and test the best.",
        "--config=quickstart --grid=train.epochs=5,10 --seeds=3",
    ),
    "compare": Command(
        "compare",
        "Compare runs in a table, and test whether they really differ.",
        "runs/digits runs/brief",
    ),
    "grade": Command(
        "results",
        "Check a run against requirements, such as a minimum accuracy.",
        "runs/digits --config.grade.min_accuracy=0.95",
    ),
    "export": Command(
        "results",
        "Write the model for use elsewhere: ONNX, StableHLO, NumPy, PyTorch or a zip.",
        "runs/digits --format=onnx --output=digits.onnx",
    ),
}


class Parser(argparse.ArgumentParser):
    """A parser that raises InputError, so that a wrong argument is reported like any bad input."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Without `argv`, it reads `sys.argv` and installs the program's own handler for Ctrl-C.
    """
    try:
        with quiet_interrupts() if argv is None else nullcontext(), checked_output():
            _dispatch(list(sys.argv[1:] if argv is None else argv))
    except CifarJaxError as error:
        print(f"error: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        if isinstance(error, LostHost):  # A normal exit would wait for the lost host.
            exit_now(error.exit_status)
        return error.exit_status
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        return BROKEN_PIPE
    return 0


def _dispatch(argv: list[str]) -> None:
    gc.set_threshold(100_000)  # Looking for garbage while JAX is imported takes 8% of a `predict`.
    # These are imported late, so that Ctrl-C during the import is already handled.
    from cifar_jax.cli.arguments import parse
    from cifar_jax.devices.memory import kept_memory, use_one_heap

    top = Parser(
        prog="cifar-jax",
        description="Train small image classifiers with JAX.",
        epilog="`cifar-jax COMMAND --help` gives a command's options and an example.",
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.purpose)
    name = top.parse_args(argv[:1] or ["--help"]).command

    command = COMMANDS[name]
    module = importlib.import_module(f"cifar_jax.cli.{command.module}")
    parser = Parser(
        prog=f"cifar-jax {name}",
        description=command.purpose,
        epilog=f"example:\n  cifar-jax {name} {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,  # keeps the example on one line
        allow_abbrev=False,
    )
    getattr(module, f"{name}_arguments")(parser)

    args = parse(parser, argv[1:])
    use_one_heap()
    with kept_memory():
        getattr(module, f"run_{name}")(args)
