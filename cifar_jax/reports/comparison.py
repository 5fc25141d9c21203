"""Settings side by side: the figures, and their tables and page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from cifar_jax.analysis.intervals import RISK
from cifar_jax.console import aligned, printable
from cifar_jax.files import write_text
from cifar_jax.reports.blocks import Block, Document, Figure, Figures, Note, Section, Table, Text
from cifar_jax.reports.figures.canvas import PALETTE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.figures.intervals import Estimate, interval_chart
from cifar_jax.reports.html import framed, to_html
from cifar_jax.reports.wording import (
    ABSENT,
    counted,
    images,
    interval,
    listed,
    percent,
    plain,
    shortened,
)
from cifar_jax.runs.outputs import require_room

MOST_COLUMNS = 3  # of settings in the main table; more get a table of their own
METHOD = (
    "Each accuracy is the mean over seeds, with its 95% interval over seeds. p (seeds) is Welch's "
    "test, corrected for the number of comparisons; p (images) is a paired test on the shared "
    "images, in which a group's pictures count as one. A verdict of better or worse needs both "
    "below 0.05, so one seed gets none."
)


class Accuracy(TypedDict):
    """A setting's accuracy on one split. Rows are plain dicts, because users get them as such."""

    accuracy: float  # the mean over seeds
    accuracy_ci95: list[float] | None  # over seeds; None if there is only one
    images_ci95: list[float]
    accuracies: list[float]  # one for each seed


class Difference(TypedDict):
    """How a setting fares against the one in another row."""

    row: int
    difference: float
    p_seeds: float | None
    p_images: float
    verdict: str | None


class Row(Accuracy):
    """One setting, with its runs taken together. docs/experiments.md describes the keys."""

    name: str
    settings: dict[str, Any]  # the config keys in which the rows differ
    runs: list[str]
    seeds: list[int]
    exploded: bool
    nll: float
    parameters: int
    best_epoch: float
    seconds: float
    curves: dict[str, list[float | None]]
    against: Difference | None
    against_best: Difference | None
    last_epoch: NotRequired[dict[str, float | None]]  # with label noise
    convex: NotRequired[bool]
    test: NotRequired[Accuracy]  # for the settings that a sweep tested


@dataclass(frozen=True, repr=False)
class Comparison:
    """Settings side by side, as `compare` and `sweep` return them.

    It prints as a table, and a notebook shows it as a page. A sweep's can be passed wherever the
    sweep's folder can.
    """

    split: str
    images: int
    rows: list[Row]  # one for each setting
    best: int  # the row with the highest mean
    failures: dict[str, str] = field(default_factory=dict)  # a sweep's, by trial
    folder: Path | None = None
    group_count: int | None = None  # of the images, if some are not independent
    caveats: list[str] = field(default_factory=list)  # those of the runs, each once

    def __fspath__(self) -> str:
        return os.fspath(self.folder or "")

    def __repr__(self) -> str:
        tables = (aligned([table.header, *table.rows], table.words) for table in self.tables())
        warnings = (f"\nwarning: {printable(caveat)}" for caveat in self.caveats)
        return "\n\n".join([*tables, self.headline()]) + "".join(warnings)

    def _repr_html_(self) -> str:
        return framed(to_html(self.document()))

    def as_json(self) -> dict[str, Any]:
        """Return the comparison as plain values, as a sweep stores it in `comparison.json`.

        Returns:
            A dict of `split`, `images`, `best`, `rows` and `failures`. It also has `group_count` if
            some images share a group, and `caveats` if a run has any.

        Example:
            >>> cifar_jax.compare("runs/digits").as_json()["rows"][0]["runs"]
            ['runs/digits']
        """
        names = ["split", "images", *["group_count"] * bool(self.group_count)]
        names += ["best", "rows", "failures", *["caveats"] * bool(self.caveats)]
        return {name: getattr(self, name) for name in names}

    def save(self, page: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the tables and the curves as one HTML page.

        Args:
            page: The file to write.
            overwrite: Whether to replace a file that exists.

        Raises:
            InputError: If the file exists and `overwrite` is not set, or is one of a run's own.

        Example:
            >>> cifar_jax.compare("runs/digits").save("comparison.html")
        """
        require_room([Path(page)], overwrite)
        write_text(Path(page), to_html(self.document()))

    @property
    def keys(self) -> list[str]:
        """The settings that differ."""
        return list(dict.fromkeys(key for row in self.rows for key in row["settings"]))

    @property
    def labels(self) -> list[str]:
        """For figures: each row's name, and the settings that its name does not already imply."""
        first = {row["name"]: row["settings"] for row in reversed(self.rows)}
        keys = [
            key
            for key in self.keys
            if any(r["settings"].get(key) != first[r["name"]].get(key) for r in self.rows)
        ]
        if len(keys) > 2:
            return [f"#{number} {row['name']}" for number, row in enumerate(self.rows, 1)]
        return [
            " ".join(
                [row["name"]] * (len(first) > 1 or not keys)
                + [f"{key.rpartition('.')[2]}={_value(row, key)}" for key in keys]
            )
            for row in self.rows
        ]

    def document(self) -> Document:
        """The page, as blocks that `to_html` or `to_markdown` renders."""
        title = f"{counted(len(self.rows), 'setting')}, on {self._images}"
        estimates = _estimates_figure(self.rows, self.labels, self.split)
        blocks: list[Block] = [
            *self.tables(),
            *(Note("Read this first", caveat, "") for caveat in self.caveats),
            Text(self.headline()),
            Text(METHOD),
            Figures([estimates]),
        ]
        if self.split == "test":
            blocks.append(Text("Choosing by these figures would spoil the test split."))
        return Document(
            "Comparison",
            title,
            [Section("Result", blocks), _curves_section(self.rows, self.labels)],
        )

    def headline(self) -> str:
        """The row with the highest mean, whether its lead means anything, and its interval.

        The intervals in the table leave out the luck of the images, which all rows share.
        """
        best = self.rows[self.best]
        split, scores = ("test", best["test"]) if "test" in best else (self.split, best)
        sentences = [f"#{self.best + 1} has the highest mean on the {self._images}."]
        tied: list[str] = []
        one_seed: list[str] = []
        for number, row in enumerate(self.rows, 1):
            if not (difference := row.get("against_best")) or difference["verdict"] == "worse":
                continue
            lacks_seeds = difference["verdict"] is None and difference["p_images"] < RISK
            (one_seed if lacks_seeds else tied).append(f"#{number}")
        if tied:
            sentences.append(f"It cannot be told apart from {listed(tied, 'or')}.")
        if one_seed:
            sentences.append(f"One seed cannot show that its lead over {listed(one_seed)} holds.")
        sentences.append(
            f"On other {split} images its {percent(scores['accuracy'], 2)} could be "
            f"{interval(scores['images_ci95'])}."
        )
        return " ".join(sentences)

    @property
    def _images(self) -> str:
        return images(self.images, self.split, self.group_count)

    def tables(self) -> list[Table]:
        """The results, then the settings if they are too many for it, then any failed trials."""
        columns = [{"#": str(n)} | self._cells(row) for n, row in enumerate(self.rows, 1)]
        header = list(dict.fromkeys(name for cells in columns for name in cells))
        header = [name for name in header if any(cells.get(name) for cells in columns)]
        rows = [[cells.get(name, "") for name in header] for cells in columns]
        tables = [Table(header, rows, words=header.index("Seeds"))]
        if self.keys and not self._columns:
            by_key = zip(self.keys, *map(self._values, self.rows), strict=True)
            numbers = [cells["#"] for cells in columns]
            tables.append(Table(["Setting", *numbers], list(by_key), 1 + len(numbers)))
        if self.failures:
            tables.append(Table(["Failed, and left out", "Cause"], list(self.failures.items()), 2))
        return tables

    @property
    def _columns(self) -> list[str]:
        return self.keys if len(self.keys) <= MOST_COLUMNS else []

    def _values(self, row: Row) -> list[str]:
        return [_value(row, key) for key in self.keys]

    def _cells(self, row: Row) -> dict[str, str]:
        named = not self._columns or len({each["name"] for each in self.rows}) > 1
        against, last = row["against"], row.get("last_epoch", {})
        cells = {"Name": row["name"] if named else ""}
        cells |= dict(zip(self._columns, self._values(row), strict=False))
        return cells | {
            "Seeds": str(len(row["seeds"])),
            self.split.capitalize(): _estimate(row),
            **({} if self.split == "test" else {"Test": _estimate(row.get("test"))}),
            "Last epoch": percent(last["validation_accuracy"], 2) if last else "",
            "Memorised": percent(last["wrong_labels_memorised"]) if last else "",
            "Convex": {True: "yes", False: "no", None: ""}[row.get("convex")],
            "Against": f"{100 * against['difference']:+.2f} to #{against['row'] + 1}"
            if against
            else "",
            "p (seeds)": _p_value(against["p_seeds"]) if against else "",
            "p (images)": _p_value(against["p_images"]) if against else "",
            "Verdict": (against["verdict"] or "none: one seed") if against else "",
            "Loss": "exploded" if row.get("exploded") else "",
        }


def _value(row: Row, key: str) -> str:
    return plain(row["settings"].get(key, "default"))


def _estimate(scores: Accuracy | None) -> str:
    if not scores:
        return ""
    mean, bounds = scores["accuracy"], scores["accuracy_ci95"]
    if not bounds:
        return percent(mean, 2)
    reach = max(mean - bounds[0], bounds[1] - mean)  # the other end may be clipped
    if reach < 1e-9:
        return f"{percent(mean, 2)} (all alike)"
    return f"{percent(mean, 2)} \N{PLUS-MINUS SIGN} {100 * reach:.2f}"


def _p_value(p: float | None) -> str:
    return ABSENT if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"


def _estimates_figure(rows: Sequence[Row], labels: Sequence[str], split: str) -> Figure:
    estimates = [
        Estimate(
            label, row["accuracy"], row["accuracy_ci95"] or row["images_ci95"], row["accuracies"]
        )
        for label, row in zip(labels, rows, strict=True)
    ]
    chart = interval_chart(estimates, f"{split.capitalize()} accuracy")
    caption = "A ring for each seed; the mean and its 95% interval."
    if not all(row["accuracy_ci95"] for row in rows):
        caption += " With one seed, the interval is over images."
    return Figure("accuracy", chart, caption)


def _curves_section(rows: Sequence[Row], labels: Sequence[str]) -> Section:
    # Beside a loss that has exploded, every other curve would be flat.
    sound = [i for i, row in enumerate(rows) if not row.get("exploded")] or range(len(rows))
    ranked = sorted(sound, key=lambda i: -rows[i]["accuracy"])
    shown, figures = sorted(ranked[: len(PALETTE)]), []
    for name, title, unit in (
        ("val_accuracy", "Validation accuracy", "share"),
        ("val_loss", "Validation loss", "number"),
        ("train_accuracy", "Training accuracy", "share"),
        ("train_loss", "Training loss", "number"),
    ):
        series = [
            Series(shortened(labels[i], 40), range(1, len(values) + 1), np.array(values), colour)
            for i, colour in zip(shown, PALETTE, strict=False)
            if None not in (values := rows[i]["curves"][name])
        ]
        if series:
            chart = line_chart(series, Axis("Epoch", "whole"), Axis(title, unit))
            figures.append(Figure(name, chart, ""))
    story = "Means over the seeds, without test-time views."
    if len(sound) < len(rows):
        story += " Settings whose loss exploded are not drawn."
    if len(shown) < len(sound):
        story += f" Only the {len(shown)} settings with the highest means are drawn."
    return Section("Curves", [Text(story), Figures(figures)])
