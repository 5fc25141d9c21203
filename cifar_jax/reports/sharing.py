"""A report that is fit to pass on: with no path of this machine, and no private picture."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from cifar_jax.reports.blocks import Block, Cell, Document, Gallery, Matrix, Section, Text
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.findings import Finding

ROOT = r"(?:/|\\\\|[A-Za-z]:[\\/]|~\w*[\\/]|\.\.[\\/])"
# In quotes or at the start of a value a path may hold spaces; in a sentence it ends at one.
PATH = re.compile(rf"^{ROOT}.*|(?<=['\"]){ROOT}[^'\"]+|(?<=[ (=]){ROOT}[^\s,;)]+")
NEVER_PATHS = ("classes", "class", "label", "suggestion", "freeze", "match")  # names and patterns
LEFT_OUT = Text("The pictures are left out of this copy.")


def without_paths(content: Any) -> Any:
    """JSON content, with each path that leaves the working directory cut to its last name."""
    if isinstance(content, dict):
        return {k: v if k in NEVER_PATHS else without_paths(v) for k, v in content.items()}
    if isinstance(content, list | tuple):
        return [without_paths(part) for part in content]
    if isinstance(content, str):  # a Windows path is split at either kind of slash
        return PATH.sub(lambda path: PureWindowsPath(path[0]).name, content)
    return content


def shareable(facts: Facts) -> Facts:
    """The facts, with no path that leads out of the working directory."""

    def cleaned(findings: list[Finding]) -> list[Finding]:
        return [replace(finding, result=without_paths(finding.result)) for finding in findings]

    config = {
        key: value if key.rpartition(".")[2] in NEVER_PATHS else without_paths(value)
        for key, value in facts.config.items()
    }
    caveats = _source_by_name(facts.caveats, facts)
    return replace(
        facts,
        config=config,
        environment=without_paths(facts.environment),
        data=without_paths(_shareable_data(facts)),
        metrics=replace(facts.metrics, caveats=tuple(without_paths(caveats))),
        evidence=replace(facts.evidence, ids=np.array(without_paths(facts.evidence.ids.tolist()))),
        explanations=cleaned(facts.explanations),
        audits=cleaned(facts.audits),
        earlier_starts=tuple(without_paths(facts.earlier_starts)),
    )


def _shareable_data(facts: Facts) -> dict[str, Any]:
    """A path with spaces cannot be cut cleanly from a sentence, so such sentences are left out."""

    def harmless(sentences: list[str]) -> list[str]:
        return [each for each in _source_by_name(sentences, facts) if not PATH.search(each)]

    data = {key: part for key, part in facts.data.items() if key != "layout"}
    if "set_aside" in data:
        data["set_aside"] = harmless(data["set_aside"])
    if "groups" in data:
        data["groups"] = data["groups"] | {"evidence": harmless(data["groups"]["evidence"])}
    return data


def _source_by_name(sentences: list[str], facts: Facts) -> list[str]:
    """The source's own path is known, so it can be cut to its last name even if it has spaces."""
    source = facts.config["data.source"].rstrip("/\\")
    return [sentence.replace(source, without_paths(source)) for sentence in sentences]


def without_pictures(document: Document, is_private: Callable[[str], bool]) -> Document:
    """`is_private` is given the name of each gallery, and of each figure that hides pictures."""

    def shown(block: Block) -> list[Block]:
        if isinstance(block, Gallery) and is_private(block.name):
            return [LEFT_OUT]
        if isinstance(block, Matrix) and is_private(block.figure.name):
            cells = {key: Cell(cell.title) for key, cell in block.cells.items()}
            return [Matrix(block.figure, cells), LEFT_OUT]
        return [block]

    sections = [
        Section(title, [part for block in blocks for part in shown(block)])
        for title, blocks in document.sections
    ]
    return document._replace(sections=sections)
