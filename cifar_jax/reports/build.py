"""Write a run's report from its folder alone."""

from pathlib import PurePath

from cifar_jax import files
from cifar_jax.reports.blocks import Document
from cifar_jax.reports.card import model_card
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.html import to_html
from cifar_jax.reports.markdown import to_markdown
from cifar_jax.reports.sections import (
    confidence,
    diagnostics,
    mistakes,
    probes,
    provenance,
    verdict,
)
from cifar_jax.reports.wording import counted
from cifar_jax.runs.folder import Run


def build_report(run: Run) -> None:
    """Write report.html, which stands alone, and report.md with its figures."""
    document = compose(Facts.read(run))
    markdown, figures = to_markdown(document, run.figures.name)
    for name, content in figures.items():
        files.write_bytes(run.figures / name, content)
    files.write_text(run.report.with_suffix(".md"), markdown)
    files.write_text(run.report, to_html(document))


def compose(facts: Facts) -> Document:
    """The report's sections in order, ready to render as HTML or Markdown."""
    config = facts.config
    sections = [
        verdict.verdict(facts),
        verdict.training(facts),
        *probes.probes(facts),
        mistakes.confusion(facts),
        confidence.confidence(facts),
        mistakes.confident_mistakes(facts),
        *diagnostics.diagnostics(facts),
        provenance.network(facts),
        provenance.data(facts),
        model_card(facts),
        provenance.repeat(facts),
    ]
    subtitle = [
        counted(len(facts.classes), "class", "classes"),
        counted(facts.data["splits"]["train"]["count"], "training image"),
        f"seed {config['seed']}",
    ]
    title = f"{config['name']} on {PurePath(config['data.source']).name or 'this folder'}"
    return Document(title, " \N{MIDDLE DOT} ".join(subtitle), sections)
