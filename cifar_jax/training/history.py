"""The history of a run: each epoch's figures, and which epoch is the best. Checkpoints store it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cifar_jax.files import csv_text, write_text

COLUMNS = (
    "epoch",
    "train_loss",
    "train_accuracy",
    "val_loss",
    "val_accuracy",
    "learning_rate",
    "seconds",
)


@dataclass(frozen=True)
class Epoch:
    """One row of history.csv. Without a validation split, its two figures are None."""

    train_loss: float
    train_accuracy: float
    val_loss: float | None
    val_accuracy: float | None
    learning_rate: float
    epoch: int = 0  # counted from 1
    seconds: float = 0.0  # in the training steps, without compiling and validation

    def is_better_than(self, other: Self, monitor: str) -> bool:
        """Without validation the later epoch wins. A tie in accuracy goes to the lower loss."""
        if self.val_loss is None or other.val_loss is None:
            return True
        if monitor == "accuracy" and self.val_accuracy != other.val_accuracy:
            return (self.val_accuracy or 0) > (other.val_accuracy or 0)
        return self.val_loss < other.val_loss


@dataclass(frozen=True)
class History:
    """How far a run has come. Like the training state, it is replaced and never changed."""

    step: int = 0
    epochs: tuple[Epoch, ...] = ()
    best_epoch: int = 0  # counted from 1; 0 until the first has ended
    best_step: int = 0
    epoch_seconds: float = 0.0  # spent so far on the steps of the unfinished epoch
    compile_seconds: float = 0.0
    total_seconds: float = 0.0

    def after(self, steps: range, seconds: float) -> Self:
        """The history once these steps have been taken."""
        return replace(self, step=steps.stop, epoch_seconds=self.epoch_seconds + seconds)

    def with_epoch(self, epoch: Epoch, monitor: str) -> Self:
        """The history with one more epoch. `monitor`, `accuracy` or `loss`, picks the best."""
        epoch = replace(epoch, epoch=len(self.epochs) + 1, seconds=self.epoch_seconds)
        history = replace(self, epochs=(*self.epochs, epoch), epoch_seconds=0.0)
        if self.best_epoch and not epoch.is_better_than(self.epochs[self.best_epoch - 1], monitor):
            return history
        return replace(history, best_epoch=epoch.epoch, best_step=self.step)

    def out_of_patience(self, patience: int | None) -> bool:
        """Whether so many epochs have passed since the best one."""
        return patience is not None and len(self.epochs) - self.best_epoch >= patience


def write_history(path: Path, epochs: Sequence[Epoch]) -> None:
    """Write history.csv anew, with a row for each epoch."""
    rows = ([getattr(epoch, name) for name in COLUMNS] for epoch in epochs)
    write_text(path, csv_text(COLUMNS, rows))
