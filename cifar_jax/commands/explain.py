"""`explain`: pictures of where the model looked."""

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

MOST_IMAGES = 60  # a page of them; a folder may hold thousands
SAMPLE = 12
SIDE = 160  # of each picture drawn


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
    """Draw where the model looked for the predicted class, or for `class_name`.

    With no paths, a sample of validation is explained. Returns the picture's path and each map's
    peak. Raises `InputError` if `output` exists and `overwrite` is not set.
    """
    folder = Run.open(run)
    page = Output.choose(output, _default_output(folder), overwrite)
    classifier = load(folder, network)
    classes = classifier.classes
    if class_name not in (None, *classes):
        raise InputError(f"the model has no class '{class_name}'; it has {', '.join(classes)}")
    rows, images = _read(classifier, paths) if paths else _sample(folder, classifier, data)
    passes = saliency.occlusion_passes(*classifier.image_shape[:2])
    notice(f"explaining {counted(len(images), 'image')}, with {passes} passes each")
    if classifier.feature_gradients is None:
        notice("this network has no feature map, so there is no Grad-CAM: occlusion only")

    pictures = []
    chances = classifier.probabilities(images)
    for row, image, chance in zip(progress(rows, desc="explaining"), images, chances, strict=True):
        target = int(chance.argmax()) if class_name is None else classes.index(class_name)
        maps = heat_maps(classifier, image, target)
        peaks = {method: _peak(heat) for method, heat in maps.items()}
        row |= {"class": classes[target], "confidence": float(chance[target]), "peaks": peaks}
        overlays = [overlay(image, heat, SIDE) for heat in maps.values()]
        pictures.append([np.asarray(fitted(image, SIDE)), *overlays])

    # A report is passed on, and should not say where on this machine the files were.
    named = [row | {"path": Path(row["path"]).name} for row in rows] if paths else rows
    finding = Finding({"methods": list(maps), "images": named}, np.array(pictures))
    tiles = [(picture.image, picture.title) for picture in explanation_pictures(finding)]
    page.write(sheet(tiles, 6, SIDE))
    add_to_report(folder, "explain", finding)
    result = {"picture": str(page.path), "methods": list(maps), "images": rows}
    return result | classifier.model.unfinished_mark


def _default_output(run: Run) -> Path:
    """In the run, unless that is read-only."""
    inside = run.figures / "explain.png"
    return (
        inside if can_write(inside) else Path("runs", "explain", f"{run.root.resolve().name}.png")
    )


def heat_maps(classifier: Classifier, image: np.ndarray, target: int) -> dict[str, np.ndarray]:
    maps = {}
    if classifier.feature_gradients is not None:
        pair = classifier.feature_gradients(jnp.float32(image[None]), jnp.array([target]))
        maps["Grad-CAM"] = saliency.grad_cam(*(np.asarray(part[0]) for part in pair))
    return maps | {"occlusion": saliency.occlusion(classifier.logits, image, target)}


def _peak(heat: np.ndarray) -> dict[str, float] | None:
    """The hottest place, as shares of the width and height from the top left."""
    y, x = (np.argwhere(heat == heat.max()).mean(axis=0) + 0.5) / heat.shape
    return {"x": round(float(x), 3), "y": round(float(y), 3)} if heat.any() else None


def _read(
    classifier: Classifier, paths: Sequence[str | os.PathLike[str]]
) -> tuple[list[dict[str, Any]], np.ndarray]:
    batches = read_pictures(paths, classifier.model.image_format, MOST_IMAGES)
    (names, images), *more = itertools.islice(batches, 2)
    if more:
        notice(f"only the first {MOST_IMAGES} pictures are explained")
    return [{"path": name} for name in names], images


def _sample(
    run: Run, classifier: Classifier, data: str | None
) -> tuple[list[dict[str, Any]], np.ndarray]:
    has_validation = "validation" in read_json(run.data)["splits"]
    split = load_split(run, classifier.model, "validation" if has_validation else "train", data)
    split = split.take(np.random.default_rng(0).permutation(len(split))[:SAMPLE])
    rows = [
        {"path": str(name), "label": classifier.classes[label]}
        for name, label in zip(split.ids, split.labels, strict=True)
    ]
    return rows, split.images()
