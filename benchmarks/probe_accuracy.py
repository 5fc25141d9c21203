"""How accurate the recipe `probe` is, and whether its cross-validated interval is honest.

    python -m benchmarks.probe_accuracy backbones flowers coverage cifar digits

Each draw is written as class folders, and trained with nothing set but the source. Its saved head
is then scored on the cached features of other pictures. The real data is read from
$CIFAR_JAX_DATA. docs/probe.md has the results.
"""

import argparse
import contextlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import cifar_jax
from cifar_jax.analysis.intervals import share_interval
from cifar_jax.analysis.linear_head import cross_validated_logits, fit_head
from cifar_jax.config import DataConfig, apply_overrides, checked
from cifar_jax.data.dataset import Split
from cifar_jax.data.loading import load_dataset
from cifar_jax.experiments.trial import run_trial
from cifar_jax.inference.backbone import HEAD, Backbone
from cifar_jax.inference.logit_tables import top_probabilities
from cifar_jax.reports.facts import read_metrics
from cifar_jax.runs.folder import Run
from cifar_jax.training.probe import backbone_of
from cifar_jax.training.setup import TrialCache, set_up

DATA = Path(os.environ.get("CIFAR_JAX_DATA", "data"))
CANDIDATES = (
    ("timm/convnext_tiny.fb_in22k", 128),
    ("timm/vit_small_patch14_dinov2.lvd142m", 112),
    ("timm/convnext_tiny.fb_in22k", 160),
    ("timm/vit_small_patch14_dinov2.lvd142m", 168),
    ("timm/mobilenetv4_conv_small.e2400_r224_in1k", 224),
)
CACHE = TrialCache()  # so that the draws share the backbone's weights and its trace


def backbones(scratch: Path) -> None:
    """Each candidate's cross-validated accuracy on the digits' validation split, and its speed."""
    source = as_folders("digits", "validation", 18, scratch / "validation")
    for name, side in CANDIDATES:
        changes = {"model.init_from": name, "data.image_size": str(side)}
        backbone, split = backbone_for(source, changes)
        logits = cross_validated_logits(
            backbone.of_split(split), split.labels, 10, groups=split.groups
        )
        accuracy = np.mean(logits.argmax(axis=1) == split.labels)
        backbone.compute(split.images(slice(8)))  # which compiles, if the features were cached
        started = time.process_time()
        backbone.compute(split.images(slice(8)))
        rate = 8 / (time.process_time() - started)
        print(f"{name} at {side}: {accuracy:.1%} of {len(split)}; {rate:.1f} images a CPU second")


def flowers(scratch: Path) -> None:
    """From all the flowers with three split seeds, and from a few of each class."""
    runs = [
        train(DATA / "flowers", scratch / f"all{seed}", changes={"data.split_seed": str(seed)})
        for seed in range(3)
    ]
    show("flowers, all", [read_metrics(run).splits["test"].accuracy for run in runs])
    few_shot("flowers", DATA / "flowers", (25, 5), scratch)


def cifar(scratch: Path) -> None:
    """Five draws from 80 test images a class, each scored on those that it leaves."""
    few_shot("CIFAR-10", as_folders("cifar10", "test", 80, scratch / "cifar"), (25,), scratch)


def few_shot(title: str, source: Path, counts: tuple[int, ...], scratch: Path) -> None:
    pool, features = everything_in(source)
    for each in counts:
        accuracies, confidences = [], []
        for seed in range(5):
            drawn, fresh = draw(pool, each, seed)
            folder = scratch / f"{title}-{each}-{seed}"
            for name in pool.ids[drawn]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / name, folder / name)
            model = cifar_jax.load(train(folder, scratch / f"run-{folder.name}")).model
            logits = features[fresh] @ model.weights[f"{HEAD}kernel"] + model.weights[f"{HEAD}bias"]
            accuracies.append(np.mean(logits.argmax(axis=1) == pool.labels[fresh]))
            confidences.append(top_probabilities(logits, model.temperature).mean())
            shutil.rmtree(scratch / f"run-{folder.name}")
        show(f"{title}, {each} a class, on {len(fresh):,} others", accuracies)
        show("  mean confidence", confidences)


def coverage(scratch: Path) -> None:
    """How often the cross-validated interval holds the final head's accuracy on other pictures.

    It calls the functions that `train` calls, but writes no run folders.
    """
    pool, features = everything_in(DATA / "flowers")
    held = {"true labels": 0, "coin-toss labels": 0}
    for seed in range(40):
        drawn, fresh = draw(pool, 10, seed)
        labels, groups = pool.labels[drawn], pool.groups[drawn]
        answers = fit_head(features[drawn], labels, 5, groups=groups).logits(features[fresh])
        accuracy = np.mean(answers.argmax(axis=1) == pool.labels[fresh])
        tosses = np.random.default_rng(seed).integers(2, size=len(drawn))
        for name, given, truth in zip(held, (labels, tosses), (accuracy, 0.5), strict=True):
            logits = cross_validated_logits(features[drawn], given, given.max() + 1, groups=groups)
            low, high = share_interval(np.sum(logits.argmax(axis=1) == given), len(given), groups)
            held[name] += low <= truth <= high
    for name, count in held.items():
        print(f"{name}: the interval holds the truth in {count} of 40 draws")


def digits(scratch: Path) -> None:
    """Three recipes on grey pictures of 8 x 8, from 25 a class, with the same test folder."""
    as_folders("digits", "train", 25, scratch / "digits/train")
    as_folders("digits", "test", 18, scratch / "digits/test")
    for recipe in ("probe", "scratch", "finetune"):
        started = time.process_time()
        test = read_metrics(train(scratch / "digits", scratch / recipe, recipe)).splits["test"]
        seconds = time.process_time() - started
        print(f"digits, {recipe}: {test.accuracy:.1%} of {test.count}; {seconds:.0f} CPU seconds")


def train(
    source: Path, folder: Path, recipe: str = "probe", changes: dict[str, str] | None = None
) -> Run:
    """As `cifar_jax.train`, but with no report."""
    with quiet():
        setup = set_up(config_for(source, recipe, changes or {}), CACHE)
        run_trial(setup, Run(folder), CACHE, time.perf_counter(), report=False)
    return Run(folder)


def everything_in(source: Path) -> tuple[Any, np.ndarray]:
    """All the pictures as one split, with their groups, and their features."""
    backbone, split = backbone_for(source, {})
    return split, backbone.of_split(split)


def backbone_for(source: Path, changes: dict[str, str]) -> tuple[Backbone, Split]:
    whole = {"data.val_fraction": "0", "data.test_fraction": "0"} | changes
    with quiet():
        setup = set_up(config_for(source, "probe", whole), CACHE)
    return backbone_of(setup), setup.dataset.splits["train"]


def draw(pool: Any, each: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of so many pictures of each class, and of all that share no group with them."""
    random = np.random.default_rng(seed)
    classes = (np.flatnonzero(pool.labels == label) for label in np.unique(pool.labels))
    drawn = np.concatenate([random.choice(places, each, replace=False) for places in classes])
    return drawn, np.flatnonzero(~np.isin(pool.groups, pool.groups[drawn]))


def show(title: str, shares: list[float]) -> None:
    print(f"{title}: {np.mean(shares):.2%} ({', '.join(f'{share:.1%}' for share in shares)})")


def as_folders(source: str, split: str, each: int, folder: Path) -> Path:
    """Write up to so many images of each class of a built-in source's split as PNG files."""
    with quiet():
        dataset = load_dataset(DataConfig(source=source))
    images = dataset.splits[split]
    for label, name in enumerate(dataset.classes):
        (folder / name).mkdir(parents=True)
        for place in np.flatnonzero(images.labels == label)[:each]:
            Image.fromarray(images.images(place).squeeze()).save(folder / name / f"{place}.png")
    return folder


def config_for(source: Any, recipe: str, changes: dict[str, str]) -> Any:
    config = cifar_jax.get_config(recipe)
    apply_overrides(config, changes)
    config.data.source = str(source)
    return checked(config)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    with contextlib.redirect_stderr(io.StringIO()):
        yield


def main() -> None:
    parts = {part.__name__: part for part in (backbones, flowers, coverage, cifar, digits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
