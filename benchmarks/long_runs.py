"""What checkpoints cost a run, and whether memory grows over many epochs.

python -m benchmarks.long_runs checkpoints|memory
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import psutil

from cifar_jax.cli import main as command
from cifar_jax.training.checkpoints import Checkpoints
from cifar_jax.training.logging import ProgressMeter
from cifar_jax.training.saving import Saver

EPOCHS = 1000


def train(*words: str) -> float:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        if command(["train", f"--workdir={folder}", "--config.eval.test=false", *words]):
            raise SystemExit(1)
    return time.perf_counter() - started


def checkpoints() -> None:
    """An upper bound: here the run waits for each save, which otherwise goes on beside it."""
    spent: list[float] = []
    save_in_background, save_from_loop = Checkpoints.save, Saver.save

    def save_and_wait(self: Checkpoints, checkpoint: Any) -> None:
        save_in_background(self, checkpoint)
        self.wait()

    def timed(self: Saver, checkpoint: Any) -> None:
        started = time.perf_counter()
        save_from_loop(self, checkpoint)
        spent.append(time.perf_counter() - started)

    with patch.object(Checkpoints, "save", save_and_wait), patch.object(Saver, "save", timed):
        total = train("--config=fast")
    print(f"{len(spent)} saves took {sum(spent):.2f} s of {total:.0f} s: {sum(spent) / total:.2%}")


def memory() -> None:
    resident: list[float] = []

    def note(self: ProgressMeter, epoch: Any) -> None:
        resident.append(psutil.Process().memory_info().rss / 1e6)

    settings = (f"train.epochs={EPOCHS}", "data.train_limit=256", "train.checkpoint_seconds=0.25")
    with patch.object(ProgressMeter, "show", note):
        train("--config=quickstart", *(f"--config.{setting}" for setting in settings))
    for last in range(100, EPOCHS + 1, 100):
        print(f"epochs {last - 99} to {last}: at most {max(resident[last - 100 : last]):.0f} MB")


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {"checkpoints": checkpoints, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
