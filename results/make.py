"""Run experiments, or resume them, and write each one's summary to results/NAME.

python -m results.make NAME... [--into=DIR] [--config.KEY=VALUE ...]
"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from cifar_jax import cli
from cifar_jax.commands.compare import CURVES
from cifar_jax.files import csv_text, read_json, write_json, write_text
from cifar_jax.reports.blocks import Command, Document, Figure, Figures, Section, Table
from cifar_jax.reports.comparison import Comparison
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.canvas import GREY, PALETTE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.markdown import to_markdown
from cifar_jax.reports.wording import duration, percent
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import to_json
from results.experiments import EXPERIMENTS, REPORTED_CURVES

SCORES = ("count", "accuracy", "accuracy_ci95", "accuracy_no_tta", "macro_f1", "nll", "ece")
Summary = tuple[Run, Any, list[list[Any]], list[Section]]  # first run, metrics, history, page


def make(name: str, overrides: list[str], runs: Path, results: Path) -> None:
    commands = [shlex.split(command) + overrides for command in EXPERIMENTS[name]]
    folders = [runs / name / str(number) for number in range(len(commands))]
    for words, folder in zip(commands, folders, strict=True):
        if status := cli.main([*words, f"--workdir={folder}"]):
            sys.exit(status)
    swept = commands[0][0] == "sweep"
    first, metrics, history, sections = _of_sweep(folders[0]) if swept else _of_runs(name, folders)

    environment = read_json(first.environment)
    hardware = {
        key: environment[key] for key in ("device_kind", "threads", "precision", "versions")
    }
    typed = ["cifar-jax " + " \\\n    ".join(map(shlex.quote, words)) for words in commands]
    subtitle = f"Made by python -m results.make {name}, on {hardware['device_kind']}."
    sections.append(Section("Command", [Command("\n".join(typed))]))
    page, figures = to_markdown(Document(name, subtitle, sections), ".")
    for file, content in (figures | {"README.md": page.encode()}).items():
        write_text(results / name / file, content.decode())
    write_json(results / name / "config.json", read_json(first.config))
    write_json(results / name / "metrics.json", _rounded({"environment": hardware, **metrics}))
    write_text(
        results / name / "history.csv", csv_text(("run", "epoch", *CURVES), _rounded(history))
    )


def _of_sweep(folder: Path) -> Summary:
    """The history is each setting's mean over its seeds."""
    saved = read_json(folder / "comparison.json")
    comparison, first = Comparison(**saved), Run(Path(saved["rows"][0]["runs"][0]))
    sections = list(comparison.document().sections)
    story, curves = sections[1].blocks
    assert isinstance(curves, Figures)
    sections[1] = Section(sections[1].title, [story, Figures(curves.figures[:1])])
    history = [
        [number, epoch, *values]
        for number, row in enumerate(comparison.rows, 1)
        for epoch, values in enumerate(zip(*map(row["curves"].get, CURVES), strict=True), 1)
    ]
    rows = [{k: v for k, v in row.items() if k not in ("runs", "curves")} for row in saved["rows"]]
    return first, saved | {"rows": rows}, history, sections


def _of_runs(name: str, folders: list[Path]) -> Summary:
    runs = [Facts.read(Run(folder)) for folder in folders]
    history = [
        [number, int(row["epoch"]), *map(row.get, CURVES)]
        for number, run in enumerate(runs, 1)
        for row in run.history
    ]
    splits = [split for split in ("validation", "test") if split in runs[0].metrics.splits]
    rows = [
        [
            str(run.config["seed"]),
            *(percent(run.metrics.splits[split].accuracy, 2) for split in splits),
            duration(run.metrics.seconds.total),
            str(run.environment["threads"]),
        ]
        for run in runs
    ]
    table = Table(["Seed", *map(str.capitalize, splits), "Time", "Cores"], rows)
    column, title = ("val", "Validation") if "validation" in splits else ("train", "Training")
    series = [
        Series(
            f"seed {run.config['seed']}",
            [row["epoch"] for row in run.history],
            [row[f"{column}_accuracy"] for row in run.history],
            colour,
        )
        for run, colour in zip(runs, PALETTE, strict=False)
    ]
    if reported := REPORTED_CURVES.get(name):
        series.append(Series("reported", list(reported), list(reported.values()), GREY))
    chart = line_chart(series, Axis("Epoch", "whole"), Axis(f"{title} accuracy", "share"))
    section = Section("Result", [table, Figures([Figure("accuracy", chart, "")])])
    return Run(folders[0]), {"runs": [_brief(run) for run in runs]}, history, [section]


def _brief(run: Facts) -> dict[str, Any]:
    brief = {"seed": run.config["seed"], **to_json(run.metrics)}
    for split in ("train", "validation", "test"):
        brief[split] = brief[split] and {k: brief[split][k] for k in SCORES if k in brief[split]}
    return brief


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_rounded(part) for part in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m results.make", description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS, metavar="NAME")
    parser.add_argument("--into", type=Path, help="keep the runs and the summaries here instead")
    args, overrides = parser.parse_known_args()
    if overrides and not args.into:
        parser.error("an experiment with other settings is a rehearsal; give it --into=DIR")
    for name in args.names:
        runs = args.into / "runs" if args.into else Path("runs", "results")
        make(name, overrides, runs, args.into or Path(__file__).parent)


if __name__ == "__main__":
    main()
