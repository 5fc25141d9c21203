"""The results of `explain`, `robustness` and `audit`, kept in the run folder for the report."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from cifar_jax.files import read_json, write_json
from cifar_jax.reports.evidence import load_arrays, save_arrays
from cifar_jax.runs.folder import Run


@dataclass(frozen=True)
class Finding:
    """One diagnostic's result, as its command returns it, with the pictures to show."""

    result: dict[str, Any]
    pictures: np.ndarray  # uint8; each command's section knows their order


def save(run: Run, name: str, finding: Finding) -> None:
    """Keep the finding in analysis/, marked with a hash of the model that it is about."""
    index = run.analysis / f"{name}.json"
    index.unlink(missing_ok=True)  # a crash must not leave old results beside new pictures
    save_arrays(index.with_suffix(".npz"), pictures=finding.pictures)
    write_json(index, {"model": _model_digest(run), **finding.result})


def load(run: Run, pattern: str) -> list[Finding]:
    """The findings whose names match, leaving out any made before the model last changed."""
    results = {index: read_json(index) for index in sorted(run.analysis.glob(f"{pattern}.json"))}
    return [
        Finding(result, load_arrays(index.with_suffix(".npz"))["pictures"])
        for index, result in results.items()
        if result["model"] == _model_digest(run)
    ]


def _model_digest(run: Run) -> str:
    digest = hashlib.sha256()
    for path in sorted(run.model.glob("[!.]*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
