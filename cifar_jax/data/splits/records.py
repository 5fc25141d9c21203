"""What a run remembers of its data, by content, so that the files may be moved or renamed.

`splits.npz` lists the pictures of each split, and holds nothing from which they could be seen.
`trained_on/` has the evidence about the training pictures, with their thumbnails.
"""

import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cifar_jax.data.dataset import SPLIT_NAMES, Dataset, Split
from cifar_jax.data.images.signatures import SIDE
from cifar_jax.data.splits.copies import Thumbnails
from cifar_jax.data.splits.evidence import Clue, Evidence
from cifar_jax.errors import InputError
from cifar_jax.files import atomic_path


@dataclass(frozen=True, eq=False)
class Members:
    """The pictures of one of a run's splits, in their order."""

    hashes: np.ndarray
    source_labels: np.ndarray
    labels: np.ndarray  # as the run had them, after any `data.label_noise` or `data.label_file`
    groups: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, split: Split, source_labels: np.ndarray | None = None) -> Self:
        return cls(
            split.hashes[:, 0],
            split.labels if source_labels is None else source_labels,
            split.labels,
            np.arange(len(split)) if split.groups is None else split.groups,
            np.zeros(len(split), bool) if split.seen is None else split.seen,
        )

    def find_in(self, parts: Sequence[Split]) -> tuple[Split, int]:
        """Those of these pictures that the parts still hold, and how many have another label."""
        free: dict[int, list[tuple[int, int, int]]] = {}
        # The part with the most of them goes first, in case another holds the same pixels.
        parts = sorted(parts, key=lambda part: -np.isin(self.hashes, part.hashes).sum())
        for number, part in enumerate(parts):
            for place in np.flatnonzero(np.isin(part.hashes[:, 0], self.hashes)).tolist():
                found = number, place, int(part.labels[place])
                free.setdefault(int(part.hashes[place, 0]), []).append(found)
        matches = []
        wanted = zip(self.hashes.tolist(), self.source_labels.tolist(), strict=True)
        for member, (digest, label) in enumerate(wanted):
            if equals := free.get(digest):
                best = next((n for n, each in enumerate(equals) if each[2] == label), 0)
                matches.append((member, *equals.pop(best)))
        members, homes, places, labels = np.array(matches, int).reshape(-1, 4).T
        is_same = labels == self.source_labels[members]
        split = dataclasses.replace(
            _gathered(parts, homes, places),
            labels=np.where(is_same, self.labels[members], labels).astype(np.int32),
            groups=self.groups[members],
            seen=self.seen[members],
        )
        return split, int((~is_same).sum())


def members_of(dataset: Dataset) -> dict[str, Members]:
    """The pictures of each split, by the split's name."""
    return {
        name: Members.of(split, dataset.true_labels if name == "train" else None)
        for name, split in dataset.splits.items()
    }


def save_members(path: Path, splits: Mapping[str, Members]) -> None:
    """Write a run's `splits.npz`."""
    arrays = {
        f"{name}.{k}": v for name, members in splits.items() for k, v in vars(members).items()
    }
    with atomic_path(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def read_members(path: Path) -> dict[str, Members]:
    """Read what `save_members` wrote. Raises `InputError` if the file is damaged."""
    fields = [field.name for field in dataclasses.fields(Members)]
    with _reading(path), np.load(path, allow_pickle=False) as saved:
        names = [name for name in SPLIT_NAMES if f"{name}.hashes" in saved]
        return {name: Members(*(saved[f"{name}.{field}"] for field in fields)) for name in names}


def save_evidence(folder: Path, chain: Sequence[Evidence]) -> None:
    """Write `N.npz`, and `N.thumbnails` where there are any, for each run of the chain."""
    for number, evidence in enumerate(chain):
        if evidence.thumbnails is not None:
            with (
                atomic_path(folder / f"{number}.thumbnails") as scratch,
                scratch.open("wb") as file,
            ):
                file.writelines(block.tobytes() for block in evidence.thumbnails.blocks())
        about = {
            "thumbnails": evidence.thumbnails is not None,
            "clues": [[clue.kind, clue.detail] for clue in evidence.clues],
        }
        arrays = {"about": np.array(json.dumps(about)), "hashes": evidence.hashes}
        for place, clue in enumerate(evidence.clues):
            arrays |= {f"keys{place}": clue.keys, f"ignored{place}": clue.ignored}
            if clue.names is not None:
                arrays[f"names{place}"] = clue.names
        with atomic_path(folder / f"{number}.npz") as scratch:
            np.savez(scratch, allow_pickle=False, times=evidence.times, **arrays)


def read_evidence(folder: Path) -> tuple[Evidence, ...]:
    """What `save_evidence` wrote; nothing if the folder is absent."""
    chain = []
    for path in sorted(folder.glob("[0-9]*.npz")):
        with _reading(path), np.load(path, allow_pickle=False) as saved:
            about, hashes, thumbnails = json.loads(str(saved["about"])), saved["hashes"], None
            if about["thumbnails"]:
                shape = len(hashes), SIDE, SIDE
                store = np.memmap(path.with_suffix(".thumbnails"), np.uint8, "r", shape=shape)
                thumbnails = Thumbnails(np.asarray(store), np.arange(len(hashes)), hashes)
            clues = tuple(
                Clue(kind, detail, saved[f"keys{n}"], saved[f"ignored{n}"], saved.get(f"names{n}"))
                for n, (kind, detail) in enumerate(about["clues"])
            )
            chain.append(Evidence(hashes, saved["times"], thumbnails, clues))
    return tuple(chain)


def _gathered(parts: Sequence[Split], homes: np.ndarray, places: np.ndarray) -> Split:
    """A split of the pictures at these places in these parts."""
    if not homes.any():
        return parts[0].take(places)
    picked = [parts[home].take(slice(at, at + 1)) for home, at in zip(homes, places, strict=True)]
    images = np.concatenate([each.images() for each in picked])
    labels, ids, hashes = (
        np.concatenate([getattr(each, name) for each in picked])
        for name in ("labels", "ids", "hashes")
    )
    return Split(images, np.arange(len(images)), labels, ids, hashes)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot read {path} ({error}); restore it from a copy of the run"
        ) from error
