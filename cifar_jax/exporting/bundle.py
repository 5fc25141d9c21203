"""A run as one zip to hand in or share."""

import contextlib
import csv
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cifar_jax.console import notice
from cifar_jax.data.sources.opening import is_published
from cifar_jax.errors import InputError
from cifar_jax.exporting.whole_model import Reloaded
from cifar_jax.files import csv_text, read_json, write_bytes, write_json, write_text
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.inference.opening import find_model
from cifar_jax.inference.saved_model import SavedModel, Unfinished
from cifar_jax.reports.blocks import Document
from cifar_jax.reports.build import compose
from cifar_jax.reports.card import card
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.html import to_html
from cifar_jax.reports.markdown import to_markdown
from cifar_jax.reports.sharing import shareable, without_paths, without_pictures
from cifar_jax.runs.folder import Run
from cifar_jax.runs.identity import Identity
from cifar_jax.runs.records import to_json
from cifar_jax.training.starting_point import StartingPoint

CARD = "MODEL_CARD.md"
QUOTED_PATH = re.compile(rb"""["'](/\w+/|[A-Z]:[\\/])""")


def write_bundle(classifier: Classifier, path: Path, run: Run, with_pictures: bool) -> Reloaded:
    """Write the run as a zip, and return the model as read back from it.

    Each file is written anew or copied by name, so nothing else in the run's folder can slip in.
    Raises InputError if `run` is only a model.
    """
    if not run.identity.is_file():
        raise InputError(f"a bundle is made from a whole run, and {run.root} is not; give the run")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Run(Path(scratch))
        classifier.model.save(copy.model)
        if run.splits.is_file():  # hashes and labels, by which `evaluate` knows the splits
            shutil.copyfile(run.splits, copy.splits)
        has_source = bool(classifier.model.stablehlo) and _copy_source(run, copy)
        if classifier.model.unfinished:
            _describe_unfinished(run, copy, classifier.model.unfinished)
        else:
            _describe(run, copy, classifier.model, has_source, with_pictures)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in sorted(filter(Path.is_file, copy.root.rglob("*"))):
                archive.write(file, file.relative_to(copy.root))
    with tempfile.TemporaryDirectory() as scratch:  # `load(path)` would leave a copy in the cache
        shutil.unpack_archive(path, scratch, "zip")
        return load(scratch).probabilities


def _describe(
    run: Run, copy: Run, model: SavedModel, has_source: bool, with_pictures: bool
) -> None:
    """Write the records, the report and the model card."""
    private = replace(Facts.read(run), earlier_starts=tuple(_earlier_starts(run)))
    facts = shareable(private)
    report = compose(facts)
    if not with_pictures:
        report = _without_own_pictures(report, private)
    _write_records(run, copy, facts)
    _write_report(report, copy)
    page = card(report, facts, model.description, has_source)
    write_text(copy.root / CARD, to_markdown(page, copy.figures.name)[0])


def _describe_unfinished(run: Run, copy: Run, unfinished: Unfinished) -> None:
    """There are no metrics yet, and so no report: only how the model was made."""
    for name in (run.config.name, run.data.name, run.environment.name):
        write_json(copy.root / name, without_paths(read_json(run.root / name)))
    shutil.copyfile(run.history, copy.history)
    write_text(
        copy.root / CARD,
        f"# Model card\n\nThe run is {unfinished}. It has not been tested.\n\n"
        "`model/model.json` lists its classes and its input. To use it, run "
        "`cifar-jax predict BUNDLE PICTURES`.\n",
    )


def _without_own_pictures(report: Document, facts: Facts) -> Document:
    if not is_published(facts.config["data.source"]):
        notice("your pictures are left out of the report; --with-pictures keeps them")
        return without_pictures(report, lambda _: True)
    # `explain` takes any picture. Those that it drew from the data set have a label.
    own = any("label" not in row for found in facts.explanations for row in found.result["images"])
    return without_pictures(report, lambda name: own and name == "explanations")


def _write_records(run: Run, copy: Run, facts: Facts) -> None:
    write_json(copy.config, without_paths(read_json(run.config)))
    write_json(copy.data, facts.data)
    write_json(copy.environment, facts.environment)
    write_json(copy.metrics, to_json(facts.metrics))
    write_json(copy.network, facts.network)
    shutil.copyfile(run.history, copy.history)
    if run.predictions.is_file():
        with run.predictions.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        cleaned = ([without_paths(name), *rest] for name, *rest in rows)
        write_text(copy.predictions, csv_text(header, cleaned))


def _write_report(report: Document, copy: Run) -> None:
    # That section's commands need the whole run.
    report = report._replace(sections=[s for s in report.sections if s.title != "Look further"])
    markdown, figures = to_markdown(report, copy.figures.name)
    write_text(copy.report, to_html(report))
    write_text(copy.report.with_suffix(".md"), markdown)
    for name, content in figures.items():
        write_bytes(copy.figures / name, content)


def _copy_source(run: Run, copy: Run) -> bool:
    files = [file for file in run.source.rglob("*.py") if not file.is_symlink()]
    if not files:
        notice("this run does not hold its network's source, so the bundle goes without it")
    for file in files:
        name, content = file.relative_to(run.root), file.read_bytes()
        write_bytes(copy.root / name, content)
        if QUOTED_PATH.search(content):
            notice(f"{name} seems to name a path on this machine; code is copied as it is")
    return bool(files)


def _earlier_starts(run: Run) -> Iterator[str | None]:
    """Follow `model.init_from` back, while it names a run that still has the weights it gave."""
    start, seen = read_json(run.config)["model"]["init_from"], set()
    with contextlib.suppress(InputError):  # the card then says that the rest is not recorded
        while start and start not in seen and (folder := Path(start).expanduser()).is_dir():
            seen.add(start)
            digest = StartingPoint(find_model(folder).weights).digest
            if digest != Identity.read(run).inputs.initial_weights:
                return
            run = Run(folder.parent if (folder / "model.json").is_file() else folder)
            if not run.data.is_file():  # a model without its run
                return
            start = read_json(run.config)["model"]["init_from"]
            yield start
