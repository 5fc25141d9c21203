"""`report`, and the step by which a diagnostic's result joins the report."""

import os
from pathlib import Path

from cifar_jax.console import notice
from cifar_jax.reports import findings
from cifar_jax.reports.build import build_report
from cifar_jax.run import Run


def report(run: str | os.PathLike[str]) -> Path:
    """Rebuild the report, with neither the data nor JAX, and say where it is."""
    folder = Run.open(run)
    build_report(folder)
    return folder.report


def add_to_report(run: Run, name: str, finding: findings.Finding) -> None:
    findings.save(run, name, finding)
    if run.metrics.exists():  # a run that diverged has a model, but no report
        build_report(run)
        notice(f"added to {run.report}")
