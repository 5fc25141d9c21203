"""Cross-validation with small proxy models, to get unbiased predictions for training images."""

import math
import tempfile
from pathlib import Path

import numpy as np

from cifar_jax import objective
from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.analysis.label_errors import assign_folds
from cifar_jax.config import ConfigDict, checked, get_config
from cifar_jax.console import notice
from cifar_jax.data.dataset import Dataset
from cifar_jax.data.splits.seen import mark_seen
from cifar_jax.devices.memory import kept_memory
from cifar_jax.errors import InputError
from cifar_jax.reports.wording import duration
from cifar_jax.runs.folder import Run
from cifar_jax.training.fit import fit
from cifar_jax.training.setup import TrialCache, set_up
from cifar_jax.training.starting_point import StartingPoint

WIDTHS = (32, 64, 96, 96)
BUDGET_PIXELS = 225_000 * 32 * 32  # how many pixels train_size proxy model sees in all
PIXELS_A_SECOND = 2500 * 32 * 32  # training speed on two cores, for the estimate of the time
EPOCHS = (3, 10)  # the least and the most
BATCH_SIZES = (16, 256)


def default_proxy_model(images: int, image_shape: tuple[int, int, int]) -> ConfigDict:
    """Return the config of a narrow `fast`, sized to train on this many images.

    It trains only briefly, because networks learn the correct labels before the wrong ones.
    """
    height, width, _ = image_shape
    side = min(height, width)
    blocks = min(max(int(math.log2(side)) - 2, 1), len(WIDTHS))  # Each halves the image's side.
    config = get_config("fast")
    config.model.args = {"widths": WIDTHS[:blocks] if blocks > 1 else WIDTHS[1:2]}
    config.augment.flip = config.eval.tta = "auto"
    config.augment.crop = side // 16
    config.augment.sizes = (0.75, 0.75, 0.75, 1.0) if side >= 32 else (1.0,)
    config.train.epochs = int(np.clip(round(BUDGET_PIXELS / (images * height * width)), *EPOCHS))
    config.train.batch_size = int(np.clip(2 ** round(math.log2(images / 64)), *BATCH_SIZES))
    return config


def cross_validated(dataset: Dataset, folds: int, config: ConfigDict | None = None) -> np.ndarray:
    """Return each training image's class probabilities, from a model that did not train on it.

    One proxy model is trained for each fold, on all the other folds, with `config` or else
    `default_proxy_model`. Raises InputError if its initial weights were trained on these images.
    """
    split = dataset.splits["train"]
    fold_of = assign_folds(split, folds, seed=0)
    train_size = len(split) * (folds - 1) // folds
    is_default = config is None
    config = checked(config or default_proxy_model(train_size, dataset.image_shape))
    trained_on = StartingPoint.of(config.model.init_from).trained_on
    if len(mark_seen(split, trained_on).unseen()) < len(split):
        raise InputError(
            "the proxy model starts from weights that were trained on these images; "
            "give a recipe without that model.init_from"
        )
    cost = (
        f"training {folds} proxy models for {config.train.epochs} epochs of {train_size:,} images"
    )
    if is_default:
        pixels = folds * config.train.epochs * train_size * math.prod(dataset.image_shape[:2])
        cost += (
            f": roughly {duration(pixels / PIXELS_A_SECOND)} on two cores, plus the time to compile"
        )
    notice(cost)
    probabilities = np.empty((len(split), len(dataset.classes)))
    cache = TrialCache()
    for fold in range(folds):
        left_out = split.take(fold_of == fold)
        rest = Dataset(dataset.classes, {"train": split.take(fold_of != fold)}, dataset.resize)
        with tempfile.TemporaryDirectory() as folder, kept_memory():
            proxy_model = fit(set_up(config, cache, rest), Run(Path(folder)), cache).classifier
        logits, _ = proxy_model.split_logits(left_out)
        # Calibrating makes the folds' scores comparable. One temperature cannot memorise labels.
        temperature = fit_temperature(logits, left_out.labels)
        probabilities[fold_of == fold] = objective.probabilities(logits, temperature)
    return probabilities
