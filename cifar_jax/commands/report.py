"""`report`, and the step by which a diagnostic's result joins the report."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cifar_jax.console import notice
from cifar_jax.errors import CifarJaxError
from cifar_jax.reports import findings
from cifar_jax.reports.build import build_report
from cifar_jax.runs.folder import Run


def report(run: str | os.PathLike[str]) -> Path:
    """Rebuild a finished run's report, and return its path. It needs neither the data nor JAX."""
    folder = Run.open(run)
    build_report(folder)
    return folder.report


def add_to_report(run: Run, name: str, finding: findings.Finding) -> None:
    """Keep a diagnostic's result in the run, and rebuild the report if there is one."""
    with updating_report(run):
        findings.save(run, name, finding)
        if run.metrics.exists():  # an unfinished run has a model, but no report
            build_report(run)
            notice(f"added to {run.report}")


@contextmanager
def updating_report(run: Run) -> Iterator[None]:
    """If the block cannot write in the run, say so and go on, so that the result is not lost."""
    try:
        yield
    except (CifarJaxError, OSError) as error:
        cause = error.__cause__ or error
        reason = getattr(cause, "strerror", None) or error
        notice(f"the report in {run.root} was not updated: {reason}")
