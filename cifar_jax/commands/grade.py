"""`grade`: a run against the requirements of a config, and its score."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.config import ConfigDict, checked, get_config
from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.inference.opening import as_folder, find_model
from cifar_jax.reports.facts import is_held_out, read_metrics
from cifar_jax.runs.folder import Run


def grade(run: str | os.PathLike[str], config: ConfigDict | None = None) -> dict[str, Any]:
    """Check a finished run against requirements, such as a lowest accuracy, and give it a score.

    Args:
        run: A run folder or a bundle.
        config: The config whose `grade` keys set them. By default it is the run's own.

    Returns:
        A dict of `passed`, `gates`, `score`, `source`, the `measured` accuracies and `caveats`.
        A gate is one requirement: a `name`, a `limit`, the run's `value` and `passed`. The score is
        None if the config defines none.

    Raises:
        InputError: If there are no requirements, or the run is unfinished or lacks a figure.

    Example:
        >>> config = cifar_jax.get_config("quickstart")
        >>> config.grade.min_accuracy = 0.9
        >>> cifar_jax.grade("runs/digits", config)["passed"]
        True
    """
    folder = Run.open(as_folder(Path(run).expanduser()))
    folder.require_finished()
    own = get_config(folder.config)
    own.model.name = str(own.model.name)  # As text, it imports none of the user's code.
    config = checked(own if config is None else config)
    if config.data.source != own.data.source:
        notice(
            f"the requirements are for {config.data.source}, but the run is on {own.data.source}"
        )
    rules, network = config.grade, read_json(folder.network)
    figures = {
        "min_accuracy": lambda: _accuracy(folder, "test"),
        "min_depth": lambda: network["depth"],
        "max_parameters": lambda: _all_parameters(folder),
        "min_residual_share": lambda: network["residual_share"],
    }
    gates = [_gate(n, rules[n], figure()) for n, figure in figures.items() if rules[n] is not None]
    scored = rules.score_range or rules.bonus_above
    if not gates and not scored:
        raise InputError(
            f"{run} has no requirements; take a recipe's with --config=deep, or set one as in "
            "--config.grade.min_accuracy=0.9"
        )
    return {
        "source": own.data.source,
        "passed": all(gate["passed"] for gate in gates),
        "gates": gates,
        "score": _score(folder, network["depth"], rules) if scored else None,
        "measured": _measured(folder),
        "caveats": list(read_metrics(folder).caveats),
    }


def _measured(run: Run) -> dict[str, dict[str, Any]]:
    """By held-out split: the accuracy, with the count and the interval that it must be read by."""
    names = ("accuracy", "accuracy_ci95", "count", "group_count", "cross_validation_folds")
    return {
        split: {name: value for name in names if (value := getattr(scores, name)) is not None}
        for split, scores in read_metrics(run).splits.items()
        if is_held_out(split, scores)
    }


def _gate(name: str, limit: float, value: float) -> dict[str, Any]:
    passed = value >= limit if name.startswith("min_") else value <= limit
    return {"name": name, "limit": limit, "value": value, "passed": passed}


def _all_parameters(run: Run) -> int:
    """Frozen parameters count too, or freezing would get any network under the limit."""
    weights = find_model(run.root).weights
    return sum(array.size for path, array in weights.items() if path.startswith("params/"))


def _score(run: Run, depth: int, rules: ConfigDict) -> float:
    points = 0.0
    if rules.score_range:
        points += float(np.interp(_accuracy(run, "validation"), rules.score_range, (0, 100)))
    for threshold in rules.bonus_above or ():
        points += rules.bonus_points * (_accuracy(run, "test") > threshold)
    return round(points, 2) if depth >= rules.score_min_depth else 0.0


def _accuracy(run: Run, split: str) -> float:
    scores = read_metrics(run).splits.get(split)
    if scores and is_held_out(split, scores):
        return scores.accuracy
    if split in read_json(run.data)["splits"] and not scores:
        raise InputError("the test pass was left for later; run `evaluate RUN --split=test` first")
    keys = "grade.min_accuracy and grade.bonus_above" if split == "test" else "grade.score_range"
    raise InputError(f"the run has no held-out {split} figure; set {keys} to None, or give it one")
