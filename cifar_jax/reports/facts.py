"""Everything that a report is made from, read from the run folder."""

import csv
from dataclasses import dataclass
from typing import Any, Self

from cifar_jax.analysis.metrics import per_class
from cifar_jax.config import flatten
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.reports import evidence, findings
from cifar_jax.reports.evidence import Evidence
from cifar_jax.reports.findings import Finding
from cifar_jax.reports.wording import images
from cifar_jax.runs.folder import Run

SPLIT_WORDS = {"train": "training", "validation": "validation", "test": "test"}


@dataclass(frozen=True)
class Facts:
    config: dict[str, Any]  # by dotted key
    environment: dict[str, Any]
    data: dict[str, Any]
    metrics: dict[str, Any]
    network: dict[str, Any]
    history: list[dict[str, float]]  # a row lacks the keys of its empty cells
    split: str  # the one that the report is about: test or validation if held out, or else train
    evidence: Evidence
    validation: Evidence | None  # if it is held out; whatever is chosen is chosen on it
    explanations: list[Finding]
    robustness: list[Finding]
    audits: list[Finding]
    # What the run named in `model.init_from` started from, and so on back. Only a bundle looks.
    earlier_starts: tuple[str | None, ...] = ()  # it ends in None if it ends in fresh weights

    @classmethod
    def read(cls, run: Run) -> Self:
        run.require_finished()
        metrics, data = read_json(run.metrics), read_json(run.data)
        held_out = [name for name in SPLIT_WORDS if is_held_out(name, metrics.get(name))]
        split = held_out[-1] if held_out else "train"
        loaded = {
            name: evidence.load(run, name, metrics["temperature"]) for name in held_out or [split]
        }
        for name, saved in loaded.items():
            if "predicted" not in metrics[name]["per_class"][0]:  # from an earlier version
                rows = per_class(saved.labels, saved.predictions, data["classes"])
                metrics[name]["per_class"] = rows
        return cls(
            config=flatten(read_json(run.config)),
            environment=read_json(run.environment),
            data=data,
            metrics=metrics,
            network=read_json(run.network),
            history=_read_history(run),
            split=split,
            evidence=loaded[split],
            validation=loaded.get("validation"),
            explanations=findings.load(run, "explain"),
            robustness=findings.load(run, "robustness-*"),
            audits=findings.load(run, "audit-*"),
        )

    @property
    def classes(self) -> list[str]:
        return self.data["classes"]

    @property
    def scores(self) -> dict[str, Any]:
        return self.metrics[self.split]

    @property
    def images(self) -> str:
        """The report's images in words: `10,000 test images`."""
        return self.images_of(self.split)

    def images_of(self, split: str) -> str:
        """A scored split's images in words: `60 validation images in 10 groups`."""
        scores = self.metrics[split]
        return images(scores["count"], SPLIT_WORDS[split], scores.get("group_count"))

    @property
    def is_held_out(self) -> bool:
        """Whether the run has any figure that says how it does on new pictures."""
        return is_held_out(self.split, self.scores)

    @property
    def caveats(self) -> list[str]:
        """Whole sentences on what the way the data was cut means for the figures."""
        return self.metrics.get("caveats", [])

    @property
    def tuning_split(self) -> str:
        """Where advice comes from. Validation if there is any: acting on test would spoil it."""
        return "validation" if self.validation else self.split


def is_held_out(split: str, scores: dict[str, Any] | None) -> bool:
    """Whether the split was scored, on images that the model had not seen in training."""
    return split != "train" and scores is not None and not scores.get("all_trained_on")


def _read_history(run: Run) -> list[dict[str, float]]:
    try:
        rows = csv.DictReader(run.history.read_text().splitlines())
        return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {run.history}: {error}") from error
