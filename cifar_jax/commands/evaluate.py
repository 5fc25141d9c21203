"""`evaluate`: the metrics of a saved model on one split."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.commands.report import updating_report
from cifar_jax.config import get_config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Split
from cifar_jax.data.sources.opening import is_published
from cifar_jax.data.splits.records import read_members
from cifar_jax.errors import InputError
from cifar_jax.evaluation import scoring
from cifar_jax.evaluation.held_out import (
    find_split,
    find_split_without_run,
    is_cross_validated,
    require_new_pictures,
)
from cifar_jax.files import read_json, write_json
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.inference.logit_tables import top_classes
from cifar_jax.inference.opening import as_folder, trained_on_of
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.reports.build import build_report
from cifar_jax.reports.facts import read_metrics
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import to_json

SPLITS = ("train", "validation", "test", "all")


def evaluate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    network: str | type | None = None,
) -> dict[str, Any]:
    """Score a saved model on one split.

    Images that the model has seen are left out of any split but `train`. If a run left its test
    split for later, scoring it here adds the figure to the run and its report. A
    cross-validated run has no validation split, so for that it gives its stored figure.

    Args:
        run: A run folder, its `model/` or a bundle.
        data: Another source of images, or the run's own data in a new place.
        split: `train`, `validation`, `test`, or `all` for a source without splits. By default it
            is `validation`, or the source's only split.
        network: Your own network again, in the rare case that `load` needs it.

    Returns:
        A dict of `split` and the metrics that docs/report.md describes. It has `caveats` if
        something may flatter the figure.

    Raises:
        InputError: If the model or the images cannot be found, or the split has changed.

    Example:
        >>> scores = cifar_jax.evaluate("runs/digits", split="test")
        >>> scores["accuracy"] > 0.9
        True
    """
    if split not in (None, *SPLITS):
        raise InputError(f"there is no split '{split}'; give one of {', '.join(SPLITS)}")
    path, source = Path(run).expanduser(), None if data is None else os.fspath(data)
    classifier, folder = load(path, network), Run(as_folder(path))
    model = classifier.model
    is_whole_run = folder.identity.is_file() and not path.is_file()
    if source is None and split in (None, "validation") and is_cross_validated(folder):
        metrics = read_metrics(folder)  # The model has seen these images, so nothing is scored.
        extras: dict[str, Any] = {"caveats": list(metrics.caveats)} if metrics.caveats else {}
        return {"split": "validation", **to_json(metrics.validation), **extras}
    # A bundle still knows how its data was cut, but no longer where a user's pictures are.
    if folder.config.is_file() and folder.data.is_file():
        if not (source or is_whole_run or is_published(get_config(folder.config).data.source)):
            raise _needs_data(path)
        name, images = find_split(folder, model, split, source)
    elif source:
        name, images = find_split_without_run(model, folder.root, split, source)
    else:
        raise _needs_data(path)
    require_new_pictures(folder, name, images)
    scored = scoring.score_split(classifier, name, images)
    is_own = _is_the_runs(folder, name, images)
    if name == "test" and is_own and is_whole_run:
        with updating_report(folder):
            _record_test(folder, classifier, scored)
    if is_own:
        caveats = read_json(folder.data).get("caveats", [])
    else:
        caveats = _caveats(folder, model, name, scored.split)
    extras = model.unfinished_mark | ({"caveats": caveats} if caveats else {})
    if is_own and not len(model.sketches) and len(scored.split) < len(images):
        # Format 1 counted the seen images too. Giving that figure as well explains the difference.
        answers = top_classes(classifier.split_logits(images)[0])
        accuracy = float(np.mean(answers == images.labels))
        extras["with_seen"] = {"count": len(images), "accuracy": accuracy}
        notice(f"with the images that it has seen, as this run was first scored: {accuracy:.2%}")
    return {"split": name, **to_json(scored.scores), **extras}


def _is_the_runs(run: Run, name: str, split: Split) -> bool:
    recorded = read_json(run.data)["splits"] if run.data.is_file() else {}
    return recorded.get(name, {}).get("fingerprint") == split.fingerprint


def _caveats(run: Run, model: SavedModel, name: str, split: Split) -> list[str]:
    """What may flatter a figure on other images than the run's own."""
    if name == "train":
        return []
    if not len(model.trained_on):
        return ["This model does not record what it trained on, so no such image is left out."]
    caveats = []
    if not len(model.sketches):
        caveats.append(
            "This model is of format 1, which recognises its training images only by equal pixels, "
            "so their copies and the other pictures of their groups are not left out."
        )
    elif split.evidence is not None and _lacks_thumbnails(run, model):
        caveats.append(
            "This model lacks thumbnails of pictures that it trained on, so it recognises only "
            "their close copies. Other pictures of their groups, such as more frames of one scene, "
            "may not be left out, and the figure may be far too high."
        )
        if not run.identity.is_file() and not (run.root.parent / run.identity.name).is_file():
            caveats[-1] += " Evaluate the run folder, which keeps them, for the full test."
    validation = read_members(run.splits).get("validation") if run.splits.is_file() else None
    if (
        validation
        and name != "validation"
        and (count := np.isin(split.hashes, validation.hashes).sum())
    ):
        caveats.append(
            f"{count:,} of these images are the run's validation, which chose the epoch."
        )
    return caveats


def _lacks_thumbnails(run: Run, model: SavedModel) -> bool:
    """Whether some training pictures are known only by a sketch, as in a bundle they all are."""
    evidence = trained_on_of(model, run.root).evidence
    kept = [each.hashes for each in evidence if each.thumbnails is not None]
    return not kept or not np.isin(model.trained_on, np.concatenate(kept)).all()


def _needs_data(path: Path) -> InputError:
    return InputError(f"{path} does not say where its images are; name some with --data=SOURCE")


def _record_test(run: Run, classifier: Classifier, test: scoring.Scored) -> None:
    """Record the test figure in a run that has none yet, and rebuild its report."""
    if run.metrics.exists() and read_metrics(run).test is None:
        scoring.record(run, classifier, {"test": test})
        run.report.unlink(missing_ok=True)  # A kill here must not leave a report without the test.
        write_json(run.metrics, read_json(run.metrics) | {"test": to_json(test.scores)})
        build_report(run)
