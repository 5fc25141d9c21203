"""What the host knows of a run so far. It is saved with every checkpoint."""

from dataclasses import dataclass, field
from typing import Any

COLUMNS = (
    "epoch",
    "train_loss",
    "train_accuracy",
    "val_loss",
    "val_accuracy",
    "learning_rate",
    "seconds",
)


@dataclass
class History:
    step: int = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)  # a row of COLUMNS for each
    best_epoch: int = 0  # counted from 1
    best_step: int = 0
    epoch_seconds: float = 0.0  # spent so far on the steps of the unfinished epoch
    compile_seconds: float = 0.0
    total_seconds: float = 0.0

    def add_epoch(self, row: dict[str, Any], monitor: str) -> None:
        """Without validation the latest is the best. Ties in accuracy go to the lower loss."""

        def merit(row: dict[str, Any]) -> tuple[float, float]:
            return (row["val_accuracy"] if monitor == "accuracy" else 0, -row["val_loss"])

        self.epochs.append({"epoch": len(self.epochs) + 1, **row, "seconds": self.epoch_seconds})
        self.epoch_seconds = 0.0
        if (
            row["val_loss"] is None
            or not self.best_epoch
            or merit(row) > merit(self.epochs[self.best_epoch - 1])
        ):
            self.best_epoch, self.best_step = len(self.epochs), self.step

    def out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and len(self.epochs) - self.best_epoch >= patience
