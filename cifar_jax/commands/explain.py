"""`explain`: draw heat maps of the parts of a picture that decide its prediction."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from cifar_jax.analysis import saliency
from cifar_jax.commands.report import add_to_report
from cifar_jax.console import notice, progress
from cifar_jax.data.images.pictures import read_pictures
from cifar_jax.errors import InputError
from cifar_jax.evaluation.held_out import load_split
from cifar_jax.files import read_json
from cifar_jax.inference.classifier import Classifier, load
from cifar_jax.reports.findings import Finding
from cifar_jax.reports.pictures import fitted, overlay, sheet
from cifar_jax.reports.sections.diagnostics import explanation_pictures
from cifar_jax.reports.wording import counted
from cifar_jax.runs.folder import Run
from cifar_jax.runs.outputs import Output, can_write

MAX_IMAGES = 60  # These fill a page, and a folder may hold thousands.
SAMPLE_SIZE = 12
SIDE = 160  # in pixels, of each picture on the page


def explain(
    run: str | os.PathLike[str],
    paths: Sequence[str | os.PathLike[str]] = (),
    class_name: str | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    data: str | None = None,
    network: str | type | None = None,
) -> dict[str, Any]:
    """Draw Grad-CAM and occlusion heat maps, and add them to the run's report.

    Args:
        run: The run's folder.
        paths: Pictures, folders or archives. By default, a sample of the validation split.
        class_name: The class to explain. By default, each picture's predicted class.
        output: The PNG to write. By default it is `figures/explain.png` in the run's folder.
        overwrite: Whether `output` may replace an existing file.
        data: A data source to take the sample from, in place of the run's own.
        network: The code of the user's own network, if it is needed to load the model.

    Returns:
        The path of the `picture`, the `methods` used, and under `images` each one's class,
        confidence and the peak of each heat map.

    Raises:
        InputError: If the model has no such class, or `output` exists and `overwrite` is not set.
    """
    folder = Run.open(run)
    page = Output.choose(output, _default_output(folder), overwrite)
    classifier = load(folder, network)
    classes = classifier.classes
    if class_name not in (None, *classes):
        raise InputError(f"the model has no class '{class_name}'; it has {', '.join(classes)}")
    rows, images = _read(classifier, paths) if paths else _sample(folder, classifier, data)
    passes = saliency.occlusion_passes(*classifier.image_shape[:2])
    notice(f"explaining {counted(len(images), 'image')}, with {passes} forward passes each")
    if classifier.feature_gradients is None:
        notice("this network has no feature map, so there is no Grad-CAM: occlusion only")

    pictures = []
    answers = zip(
        progress(rows, desc="explaining"), images, classifier.probabilities(images), strict=True
    )
    for row, image, probabilities in answers:
        target = int(probabilities.argmax()) if class_name is None else classes.index(class_name)
        maps = heat_maps(classifier, image, target)
        peaks = {method: _peak(heat) for method, heat in maps.items()}
        row |= {
            "class": classes[target],
            "confidence": float(probabilities[target]),
            "peaks": peaks,
        }
        overlays = [overlay(image, heat, SIDE) for heat in maps.values()]
        pictures.append([np.asarray(fitted(image, SIDE)), *overlays])

    # Reports get shared, so this one gives the files' names without their folders.
    named = [row | {"path": Path(row["path"]).name} for row in rows] if paths else rows
    finding = Finding({"methods": list(maps), "images": named}, np.array(pictures))
    tiles = [(picture.image, picture.title) for picture in explanation_pictures(finding)]
    page.write(sheet(tiles, 6, SIDE))
    add_to_report(folder, "explain", finding)
    result = {"picture": str(page.path), "methods": list(maps), "images": rows}
    return result | classifier.model.unfinished_mark


def _default_output(run: Run) -> Path:
    """Return a path in the run's folder, or under `runs/explain/` if that folder is read-only."""
    inside = run.figures / "explain.png"
    return (
        inside if can_write(inside) else Path("runs", "explain", f"{run.root.resolve().name}.png")
    )


def heat_maps(classifier: Classifier, image: np.ndarray, target: int) -> dict[str, np.ndarray]:
    """Return one image's heat maps for the class `target`, by the name of their method."""
    maps = {}
    if classifier.feature_gradients is not None:
        pair = classifier.feature_gradients(jnp.float32(image[None]), jnp.array([target]))
        maps["Grad-CAM"] = saliency.grad_cam(*(np.asarray(part[0]) for part in pair))
    return maps | {"occlusion": saliency.occlusion(classifier.logits, image, target)}


def _peak(heat: np.ndarray) -> dict[str, float] | None:
    """Locate the maximum, in fractions of the width and height from the top left. None if blank."""
    y, x = (np.argwhere(heat == heat.max()).mean(axis=0) + 0.5) / heat.shape
    return {"x": round(float(x), 3), "y": round(float(y), 3)} if heat.any() else None


def _read(
    classifier: Classifier, paths: Sequence[str | os.PathLike[str]]
) -> tuple[list[dict[str, Any]], np.ndarray]:
    batches = read_pictures(paths, classifier.model.image_format, MAX_IMAGES)
    (names, images), *more = itertools.islice(batches, 2)
    if more:
        notice(f"only the first {MAX_IMAGES} pictures are explained")
    return [{"path": name} for name in names], images


def _sample(
    run: Run, classifier: Classifier, data: str | None
) -> tuple[list[dict[str, Any]], np.ndarray]:
    has_validation = "validation" in read_json(run.data)["splits"]
    split = load_split(run, classifier.model, "validation" if has_validation else "train", data)
    split = split.take(np.random.default_rng(0).permutation(len(split))[:SAMPLE_SIZE])
    rows = [
        {"path": str(name), "label": classifier.classes[label]}
        for name, label in zip(split.ids, split.labels, strict=True)
    ]
    return rows, split.images()
