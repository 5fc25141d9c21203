"""Settings side by side: the figures, and their tables and page."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cifar_jax.analysis.intervals import RISK
from cifar_jax.console import aligned, printable
from cifar_jax.files import write_text
from cifar_jax.reports.blocks import Block, Document, Figures, Note, Section, Table, Text
from cifar_jax.reports.comparison_figures import curves_section, estimates_figure
from cifar_jax.reports.html import framed, to_html
from cifar_jax.reports.wording import ABSENT, counted, images, interval, listed, percent, plain
from cifar_jax.runs.outputs import require_room

MOST_COLUMNS = 3  # of settings in the main table; more get a table of their own
METHOD = (
    "Each accuracy is the mean over seeds, with its 95% interval over seeds. p (seeds) is Welch's "
    "test, corrected for the number of comparisons; p (images) is a paired test on the shared "
    "images, in which a group's pictures count as one. A verdict of better or worse needs both "
    "below 0.05, so one seed gets none."
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """A notebook shows it as a page. A sweep's can stand wherever the sweep's folder can."""

    split: str
    images: int
    rows: list[dict[str, Any]]  # one for each setting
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
        names = ["split", "images", *["group_count"] * bool(self.group_count)]
        names += ["best", "rows", "failures", *["caveats"] * bool(self.caveats)]
        return {name: getattr(self, name) for name in names}

    def save(self, page: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page. Raises `InputError` if the file exists, unless `overwrite` is set."""
        require_room([Path(page)], overwrite)
        write_text(Path(page), to_html(self.document()))

    @property
    def keys(self) -> list[str]:
        """The settings that differ."""
        return list(dict.fromkeys(key for row in self.rows for key in row["settings"]))

    @property
    def labels(self) -> list[str]:
        """For figures: each row's name, and the settings that its name does not settle."""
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
        title = f"{counted(len(self.rows), 'setting')}, on {self._images}"
        estimates = estimates_figure(self.rows, self.labels, self.split)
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
            "Comparison", title, [Section("Result", blocks), curves_section(self.rows, self.labels)]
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

    def _values(self, row: dict[str, Any]) -> list[str]:
        return [_value(row, key) for key in self.keys]

    def _cells(self, row: dict[str, Any]) -> dict[str, str]:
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


def _value(row: dict[str, Any], key: str) -> str:
    return plain(row["settings"].get(key, "default"))


def _estimate(scores: dict[str, Any] | None) -> str:
    if not scores:
        return ""
    mean, bounds = scores["accuracy"], scores["accuracy_ci95"]
    reach = bounds and max(mean - bounds[0], bounds[1] - mean)  # the other end may be clipped
    if bounds and reach < 1e-9:
        return f"{percent(mean, 2)} (all alike)"
    return percent(mean, 2) + (f" \N{PLUS-MINUS SIGN} {100 * reach:.2f}" if bounds else "")


def _p_value(p: float | None) -> str:
    return ABSENT if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
