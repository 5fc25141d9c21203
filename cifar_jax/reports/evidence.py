"""What the report knows of each scored split, saved so that it needs neither data nor model."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.errors import InputError
from cifar_jax.files import atomic_path
from cifar_jax.inference.softmax import probabilities
from cifar_jax.reports.pictures import thumbnail
from cifar_jax.run import Run

GALLERY = 24  # the most confident mistakes
PER_CELL = 12  # pictures behind a cell of the confusion matrix
# Between them, these keep the page's pictures to about 3 MB.
MOST_THUMBNAILS = 1800
MOST_PIXELS = 2_000_000


@dataclass(frozen=True)
class Evidence:
    logits: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    thumbnails: dict[int, np.ndarray]  # by place in the split
    temperature: float

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.predictions == self.labels

    @cached_property
    def confidence(self) -> np.ndarray:
        return probabilities(self.logits, self.temperature).max(axis=1)


def record(
    run: Run, classes: Sequence[str], scored: Mapping[str, tuple[Split, np.ndarray]]
) -> None:
    """Save each split's logits, labels, ids and some thumbnails. Other splits' files stay."""
    for name, (split, logits) in scored.items():
        logits = np.asarray(logits, np.float32).reshape(len(split), len(classes))
        if not len(split):
            continue
        height, width, _ = thumbnail(split.images(slice(1))[0]).shape
        room = min(MOST_THUMBNAILS, MOST_PIXELS // (height * width))
        # The report shows the training split's pictures only if nothing is held out.
        unseen = name == "train" and len(scored) > 1
        shown = worth_showing(logits, split.labels)[: 0 if unseen else room]
        save_arrays(
            run.analysis / f"{name}.npz",
            logits=logits,
            labels=split.labels,
            ids=np.asarray(split.ids, str),
            shown=shown,
            thumbnails=thumbnails_of(split, shown),
        )


def load(run: Run, name: str, temperature: float) -> Evidence:
    saved = load_arrays(run.analysis / f"{name}.npz")
    thumbnails = dict(zip(saved["shown"].tolist(), saved["thumbnails"], strict=True))
    return Evidence(saved["logits"], saved["labels"], saved["ids"], thumbnails, temperature)


def worth_showing(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Places by priority: the worst mistakes, then the most confident of each confusion cell."""
    predictions = logits.argmax(axis=1)
    by_confidence = np.argsort(-probabilities(logits).max(axis=1), kind="stable")
    cells = (labels.astype(np.int64) * logits.shape[1] + predictions)[by_confidence]
    by_cell = np.argsort(cells, kind="stable")
    turn = np.empty(len(cells), int)
    turn[by_cell] = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    fullness = np.bincount(cells)[cells].clip(max=PER_CELL)
    # Where there is no room for all, the fuller cells are the ones that people will open.
    share = np.where(turn < PER_CELL, (turn + 0.5) / fullness, 2)
    # A temperature can reorder the mistakes, so keep more than the gallery shows.
    share[np.flatnonzero((predictions != labels)[by_confidence])[: 4 * GALLERY]] = -1
    return by_confidence[np.argsort(share, kind="stable")[: (share < 2).sum()]]


def thumbnails_of(split: Split, places: np.ndarray) -> np.ndarray:
    """One at a time, since the full-size images may not fit in memory together."""
    return np.array([thumbnail(split.store[row]) for row in split.rows[places]], np.uint8)


def save_arrays(path: Path, **arrays: np.ndarray) -> None:
    with atomic_path(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            return dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot read {path}: {error}; restore it from a copy of the run, or train again"
        ) from error
