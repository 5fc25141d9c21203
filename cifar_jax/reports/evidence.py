"""What the report knows of each scored split, saved so that it needs neither data nor model."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cifar_jax.data.dataset import Split
from cifar_jax.errors import InputError
from cifar_jax.files import atomic_path
from cifar_jax.inference.logit_tables import read_table, top_classes, top_probabilities, write_table
from cifar_jax.reports.pictures import thumbnail
from cifar_jax.runs.folder import Run

GALLERY = 24  # the most confident mistakes
PER_CELL = 12  # pictures behind a cell of the confusion matrix
# Between them, these keep the page's pictures to about 3 MB.
MOST_THUMBNAILS = 1800
MOST_PIXELS = 2_000_000
LOGITS = "logits"  # the one array that may be too large to hold


@dataclass(frozen=True)
class Evidence:
    """One scored split. Its logits can be large, so they are read only when they are needed."""

    file: Path
    labels: np.ndarray
    predictions: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None  # None if every image stands alone
    thumbnails: dict[int, np.ndarray]  # by place in the split
    temperature: float

    @cached_property
    def logits(self) -> np.ndarray:
        return _load_logits(self.file)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.predictions == self.labels

    @cached_property
    def confidence(self) -> np.ndarray:
        return top_probabilities(self.logits, self.temperature)


def record(
    run: Run, classes: Sequence[str], scored: Mapping[str, tuple[Split, np.ndarray]]
) -> None:
    """Save each split's logits, labels, ids, groups and some thumbnails. Other files stay."""
    for name, (split, logits) in scored.items():
        if not len(split):
            continue
        logits = np.asarray(logits, np.float32).reshape(len(split), len(classes))
        height, width, _ = thumbnail(split.images(slice(1))[0]).shape
        room = min(MOST_THUMBNAILS, MOST_PIXELS // (height * width))
        # The report shows the training split's pictures only if nothing is held out.
        unseen = name == "train" and len(scored) > 1
        predictions = top_classes(logits)
        shown = worth_showing(logits, predictions, split.labels)[: 0 if unseen else room]
        groups = {}
        if split.groups is not None:  # as numbers, since a group's name may be a patient's
            groups["groups"] = np.unique(split.groups, return_inverse=True)[1]
        with atomic_path(run.analysis / f"{name}.npz") as scratch:
            np.savez(
                scratch,
                allow_pickle=False,
                labels=split.labels,
                predictions=predictions,
                ids=np.asarray(split.ids, str),
                shown=shown,
                thumbnails=thumbnails_of(split, shown),
                **groups,
            )
            with (
                zipfile.ZipFile(scratch, "a") as archive,
                archive.open(f"{LOGITS}.npy", "w", force_zip64=True) as member,
            ):
                write_table(member, logits)


def load(run: Run, name: str, temperature: float) -> Evidence:
    """The evidence of the split `name`. Raises InputError if its file cannot be read."""
    file = run.analysis / f"{name}.npz"
    saved = load_arrays(file)
    # A run from an earlier version has neither predictions nor groups.
    predictions = (
        saved["predictions"] if "predictions" in saved else top_classes(_load_logits(file))
    )
    thumbnails = dict(zip(saved["shown"].tolist(), saved["thumbnails"], strict=True))
    return Evidence(
        file,
        saved["labels"],
        predictions,
        saved["ids"],
        saved.get("groups"),
        thumbnails,
        temperature,
    )


def worth_showing(logits: np.ndarray, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The images to show: the worst mistakes, then the surest of each confusion cell."""
    by_confidence = np.argsort(-top_probabilities(logits), kind="stable")
    cells = (labels.astype(np.int64) * logits.shape[1] + predictions)[by_confidence]
    _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    by_cell = np.argsort(cells, kind="stable")
    turn = np.empty(len(cells), int)
    turn[by_cell] = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    fullness = sizes[cells].clip(max=PER_CELL)
    # Where there is no room for all, the fuller cells are the ones that people will open.
    share = np.where(turn < PER_CELL, (turn + 0.5) / fullness, 2)
    # A temperature can reorder the mistakes, so keep more than the gallery shows.
    share[np.flatnonzero((predictions != labels)[by_confidence])[: 4 * GALLERY]] = -1
    return by_confidence[np.argsort(share, kind="stable")[: (share < 2).sum()]]


def thumbnails_of(split: Split, places: np.ndarray) -> np.ndarray:
    """Thumbnails of these images, made one at a time since the originals may not fit in memory."""
    return np.array([thumbnail(split.store[row]) for row in split.rows[places]], np.uint8)


def save_arrays(path: Path, **arrays: np.ndarray) -> None:
    """Write the arrays as one .npz file, whole or not at all."""
    with atomic_path(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array in the file but the logits. Raises InputError if it cannot be read."""
    with _reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
        return {name: saved[name] for name in saved if name != LOGITS}


def _load_logits(path: Path) -> np.ndarray:
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(f"{LOGITS}.npy") as member:
        return read_table(member)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot read {path}: {error}; restore it from a copy of the run, or train again"
        ) from error
