"""Cross-validation with a short stand-in recipe: predictions for images that a run trained on."""

import math
import tempfile
from pathlib import Path

import numpy as np

from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.analysis.label_errors import assign_folds
from cifar_jax.config import ConfigDict, checked, get_config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset
from cifar_jax.data.splits.seen import mark_seen
from cifar_jax.devices.memory import kept_memory
from cifar_jax.errors import InputError
from cifar_jax.objective import probabilities
from cifar_jax.reports.wording import duration
from cifar_jax.runs.folder import Run
from cifar_jax.training.fit import fit
from cifar_jax.training.setup import TrialCache, set_up
from cifar_jax.training.starting_point import StartingPoint

WIDTHS = (32, 64, 96, 96)
BUDGET_PIXELS = 225_000 * 32 * 32  # that each fold trains on
PIXELS_A_SECOND = 2500 * 32 * 32  # on two cores
EPOCHS = (3, 10)
BATCH_SIZES = (16, 256)


def default_stand_in(images: int, image_shape: tuple[int, int, int]) -> ConfigDict:
    """A narrow `fast`, for a fold of this many images. It stops before it learns wrong labels."""
    height, width, _ = image_shape
    side = min(height, width)
    blocks = min(max(int(math.log2(side)) - 2, 1), len(WIDTHS))  # each halves the side
    config = get_config("fast")
    config.model.args = {"widths": WIDTHS[:blocks] if blocks > 1 else WIDTHS[1:2]}
    config.augment.flip = config.eval.tta = "auto"
    config.augment.crop = side // 16
    config.augment.sizes = (0.75, 0.75, 0.75, 1.0) if side >= 32 else (1.0,)
    config.train.epochs = int(np.clip(round(BUDGET_PIXELS / (images * height * width)), *EPOCHS))
    config.train.batch_size = int(np.clip(2 ** round(math.log2(images / 64)), *BATCH_SIZES))
    return config


def cross_validated(dataset: Dataset, folds: int, config: ConfigDict | None = None) -> np.ndarray:
    """Probabilities for the training split, each image's from the one model that left it out."""
    split = dataset.splits["train"]
    fold_of = assign_folds(split, folds, seed=0)
    each = len(split) * (folds - 1) // folds
    is_default = config is None
    config = checked(config or default_stand_in(each, dataset.image_shape))
    if len(mark_seen(split, StartingPoint.of(config.model.init_from).trained_on).unseen()) < len(
        split
    ):
        raise InputError(
            "the stand-in starts from weights that were trained on these images; "
            "give one without that model.init_from"
        )
    cost = f"training {folds} stand-ins for {config.train.epochs} epochs of {each:,} images"
    if is_default:
        pixels = folds * config.train.epochs * each * math.prod(dataset.image_shape[:2])
        cost += f": roughly {duration(pixels / PIXELS_A_SECOND)} on two cores, and some compiling"
    notice(cost)
    chances = np.empty((len(split), len(dataset.classes)))
    cache = TrialCache()
    for fold in range(folds):
        left_out = split.take(fold_of == fold)
        rest = Dataset(dataset.classes, {"train": split.take(fold_of != fold)}, dataset.resize)
        with tempfile.TemporaryDirectory() as folder, kept_memory():
            stand_in = fit(set_up(config, cache, rest), Run(Path(folder)), cache).classifier
        logits, _ = stand_in.split_logits(left_out)
        # One number for each fold makes their scores comparable, and can learn no single label.
        chances[fold_of == fold] = probabilities(logits, fit_temperature(logits, left_out.labels))
    return chances
