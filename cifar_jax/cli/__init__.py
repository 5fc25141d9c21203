"""Parse arguments and print. The work is in `workflows`.

Each command is a module here with `add_arguments(parser)` and `run(args)`. It imports its workflow
inside `run`, so that help and config errors never wait for JAX.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from cifar_jax.cli.process import INTERRUPTED, checked_output, exit_now, quiet_interrupts
from cifar_jax.console import printable
from cifar_jax.errors import CifarJaxError, InputError, LostHost

COMMANDS = {
    "train": "Train, pick the best validation epoch and test it once. Run again, it resumes.",
    "predict": "Classify files, folders or archives of pictures.",
    "evaluate": "Score a saved model, by default on validation.",
    "summary": "List each layer's output size, parameters and FLOPs.",
    "inspect": "Look at a data source: counts, samples, unreadable files, duplicates and leaks.",
    "report": "Rebuild a run's report from its folder alone.",
    "explain": "Show where the model looked.",
    "robustness": "Measure accuracy under corruption, lighting, viewpoint and adversarial change.",
    "audit": "Rank images by how likely their label is wrong.",
    "sweep": "Try a grid or a random search over seeds and folds, and test the winner.",
    "compare": "Set runs side by side, on validation.",
    "grade": "Check a run against its recipe's gates.",
    "export": "Write the model for use elsewhere: ONNX, StableHLO, NumPy, PyTorch or a bundle.",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Without `argv` this is the program itself: it reads `sys.argv`, and takes charge of Ctrl-C.
    """
    try:
        with quiet_interrupts() if argv is None else nullcontext(), checked_output():
            _dispatch(list(sys.argv[1:] if argv is None else argv))
    except CifarJaxError as error:
        print(f"error: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        if isinstance(error, LostHost):  # an orderly exit would wait for the lost one
            exit_now(error.exit_status)
        return error.exit_status
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        return 141
    return 0


def _dispatch(argv: list[str]) -> None:
    # Imported here, where Ctrl-C is taken care of already.
    from cifar_jax.cli.arguments import parse
    from cifar_jax.devices.memory import kept_memory, use_one_heap

    top = Parser(prog="cifar-jax", description="Train small image classifiers with JAX.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, job in COMMANDS.items():
        commands.add_parser(name, help=job)
    name = top.parse_args(argv[:1] or ["--help"]).command

    command = importlib.import_module(f"cifar_jax.cli.{name}")
    parser = Parser(prog=f"cifar-jax {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)

    args = parse(parser, argv[1:])
    use_one_heap()
    with kept_memory():
        command.run(args)
