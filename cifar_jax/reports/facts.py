"""Everything that a report is made from, read from the run folder."""

import csv
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from cifar_jax.analysis.metrics import per_class
from cifar_jax.config import flatten
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.reports import evidence, findings
from cifar_jax.reports.evidence import Evidence
from cifar_jax.reports.findings import Finding
from cifar_jax.reports.wording import images
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import Metrics, Scores, from_json

SPLIT_WORDS = {"train": "training", "validation": "validation", "test": "test"}
NOT_IN_FORMAT_1 = dict.fromkeys(("predicted", "precision_ci95", "recall_ci95"))
FORMAT_1_CAVEAT = (
    "An earlier cifar-jax split and scored this run without regard to groups, such as the frames "
    "of one scene, so its figures may be far too high. `cifar-jax evaluate RUN --split={}` scores "
    "it without the pictures that the model has seen."
)


@dataclass(frozen=True)
class Facts:
    """The records of one finished run."""

    config: dict[str, Any]  # by dotted key
    environment: dict[str, Any]
    data: dict[str, Any]
    metrics: Metrics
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
        """Read them. Raises `InputError` if the run is unfinished, or a file cannot be read."""
        run.require_finished()
        metrics, data = read_metrics(run), read_json(run.data)
        held_out = [name for name, scores in metrics.splits.items() if is_held_out(name, scores)]
        split = held_out[-1] if held_out else "train"
        loaded = {
            name: evidence.load(run, name, metrics.temperature) for name in held_out or [split]
        }
        for name, saved in loaded.items():
            if _is_format_1(scores := metrics.splits[name]):
                rows = per_class(saved.labels, saved.predictions, data["classes"])
                updated: dict[str, Any] = {name: replace(scores, per_class=rows)}
                metrics = replace(metrics, **updated)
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
    def scores(self) -> Scores:
        """The figures of the split that the report is about."""
        return self.metrics.splits[self.split]

    @property
    def images(self) -> str:
        """The report's images in words: `10,000 test images`."""
        return self.images_of(self.split)

    def word_for(self, split: str) -> str:
        """What a scored split's figure is called: `test`, or `cross-validated`."""
        return split_word(split, self.metrics.splits[split])

    def images_of(self, split: str) -> str:
        """A scored split's images in words: `60 validation images in 10 groups`."""
        scores = self.metrics.splits[split]
        return images(scores.count, self.word_for(split), scores.group_count)

    @property
    def is_held_out(self) -> bool:
        """Whether the run has any figure that says how it does on new pictures."""
        return is_held_out(self.split, self.scores)

    @property
    def caveats(self) -> list[str]:
        """Whole sentences on why the figures may mislead."""
        return list(self.metrics.caveats)

    @property
    def tuning_split(self) -> str:
        """Where advice comes from. Validation if there is any: acting on test would spoil it."""
        return "validation" if self.validation else self.split


def split_word(split: str, scores: Scores) -> str:
    """The word before `images` or `accuracy`. It is empty for a source that has no splits."""
    return "cross-validated" if scores.cross_validation_folds else SPLIT_WORDS.get(split, "")


def is_held_out(split: str, scores: Scores | None) -> bool:
    """Whether the split was scored, on images that the model had not seen in training."""
    return split != "train" and scores is not None and not scores.all_trained_on


def read_metrics(run: Run) -> Metrics:
    """A finished run's metrics.json. Whatever shows a stored figure reads it through this.

    Figures that format 1 stored for a user's own pictures gain a caveat here. Raises `InputError`
    if the file cannot be read.
    """
    content = read_json(run.metrics)
    try:
        for scores in filter(None, map(content.get, SPLIT_WORDS)):
            scores["per_class"] = [NOT_IN_FORMAT_1 | row for row in scores["per_class"]]
        metrics = from_json(content, Metrics)
    except (AttributeError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(
            f"cannot read {run.metrics}: {error}; delete it, and run `train` again to remake it"
        ) from error
    if any(is_held_out(name, each) and _is_format_1(each) for name, each in metrics.splits.items()):
        from cifar_jax.data.sources.opening import is_published

        if not is_published(read_json(run.config)["data"]["source"]):
            split = "test" if "test" in read_json(run.data)["splits"] else "validation"
            return replace(metrics, caveats=(FORMAT_1_CAVEAT.format(split), *metrics.caveats))
    return metrics


def _is_format_1(scores: Scores) -> bool:
    """The scores tell, and not run.json: a run that is resumed today is scored by today's rules."""
    return scores.per_class[0].predicted is None


def _read_history(run: Run) -> list[dict[str, float]]:
    try:
        rows = csv.DictReader(run.history.read_text().splitlines())
        return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {run.history}: {error}") from error
