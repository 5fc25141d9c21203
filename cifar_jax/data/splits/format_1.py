"""The splits of a run stored in format 1, which kept their fingerprints but not their members.

They are cut again by the rules of that format, and the fingerprints confirm the result. Those rules
knew only copies that were resized or saved again. Nothing here may change.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.data.dataset import Dataset
from cifar_jax.data.images.decoded import decoded_parts
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.loading import Pictures, cut_splits, dataset_of, limited, pictures_of
from cifar_jax.data.sources.source import UNSPLIT, Part
from cifar_jax.data.splits.evidence import connected, joined
from cifar_jax.data.splits.groups import find_groups
from cifar_jax.data.splits.seen import TrainedOn, mark_seen

FACTS = ("skipped", "leaks", "duplicates", "conflicts", "layout")  # in its data.json
THUMBNAIL = ImageFormat((12, 12, 3), "stretch")
MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST = 6.0, 0.12  # between the thumbnails of two copies
AS_SEEN = np.array([[0.3, 0.15, 0], [0.6, -0.15, -0.15], [0.1, 0, 0.15]], np.float32)
CODES, CODE_BITS, NEIGHBOURS, BLOCK = 16, 24, 2, 8192


def recut(pictures: Pictures, data: DataConfig, fingerprints: Mapping[str, str]) -> Dataset | None:
    """The data set whose splits have these fingerprints, or None if the source has changed.

    What the model has seen of the held-out splits is marked by today's rules.
    """
    for reading in _readings(pictures, data):
        (main, whole), *given = reading.parts.items()
        assert whole.evidence is not None
        today = find_groups(whole.evidence, whole.labels)
        whole = dataclasses.replace(whole, groups=_groups(reading, data), evidence=today.evidence)
        splits = cut_splits(whole, dict(given), data, main == UNSPLIT, prefer_singles=False)
        splits["train"] = limited(splits["train"], data)
        dataset = dataset_of(reading, splits, {}, data)
        if {name: split.fingerprint for name, split in dataset.splits.items()} == fingerprints:
            trained_on = TrainedOn.of(splits["train"], with_sketches=False)
            marked = {
                name: mark_seen(dataclasses.replace(split, groups=None), trained_on)
                for name, split in splits.items()
                if name != "train"
            }
            return dataclasses.replace(dataset, splits=dataset.splits | marked)
    return None


def _readings(pictures: Pictures, data: DataConfig) -> Iterator[Pictures]:
    """The source as it is read today, and then without its splits, which format 1 could miss."""
    yield pictures
    parts = list(pictures.source.parts.values())
    if len(parts) > 1 and all(part.paths is not None for part in parts):
        paths = np.concatenate([part.ids for part in parts])
        order = np.argsort(paths, kind="stable")
        files = [file for part in parts for file in part.pictures]
        pooled = Part(
            [files[place] for place in order],
            np.concatenate([part.labels for part in parts])[order],
            "".join(part.stamp for part in parts),
            paths[order],
            columns={
                heading: np.concatenate([part.columns[heading] for part in parts])[order]
                for heading in parts[0].columns
                if all(heading in part.columns for part in parts)
            },
        )
        source = dataclasses.replace(pictures.source, parts={UNSPLIT: pooled})
        yield pictures_of(source, data, pictures.image_format, pictures.classes)


def _groups(pictures: Pictures, data: DataConfig) -> np.ndarray:
    """Equal pixels, near copies, and `data.group_column`."""
    name, decoded = next(iter(pictures.decoded.items()))
    hashes, labels = decoded.store.hashes, decoded.part.labels
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    if not pictures.source.published:
        training = dataclasses.replace(pictures.source, parts={name: decoded.part})
        small = decoded_parts(training, data.source, THUMBNAIL)[name].store.pixels
        alike = connected(len(hashes), *_near_pairs(small.reshape(len(small), -1), firsts))[firsts]
        _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        are_copies = np.bincount(alike)[alike] <= np.maximum(sizes[classes[alike]] / 2, 2)
        firsts = np.where(are_copies, alike, firsts)
    groups = joined(np.arange(len(decoded.rows)), firsts[inverse][decoded.rows] + 1)
    evidence = pictures.parts[name].evidence
    for clue in evidence.clues if evidence else ():
        if clue.kind == "named":
            groups = joined(groups, clue.keys)
    return groups


def _near_pairs(flat: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Pictures were compared if they shared a random code and were next in brightness."""
    signs = np.resize(np.array([1, -1], np.float32), flat.shape[1])
    shuffled = np.random.RandomState(0).permutation
    planes = np.stack([shuffled(signs) for _ in range(CODES * CODE_BITS)], axis=1)
    blocks = np.split(rows, range(BLOCK, len(rows), BLOCK))
    bits = np.concatenate([flat[block].astype(np.float32) @ planes > 0 for block in blocks])
    brightness = np.concatenate([flat[block].sum(axis=1, dtype=np.int64) for block in blocks])
    candidates = []
    for code_bits in np.split(bits, CODES, axis=1):
        code = code_bits @ 2 ** np.arange(CODE_BITS)
        order = np.argsort(code << 32 | brightness, kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            first, second = order[:-gap], order[gap:]
            close = brightness[second] - brightness[first] <= MAX_DIFFERENCE * flat.shape[1]
            keep = close & (code[first] == code[second])
            candidates.append(np.c_[rows[first[keep]], rows[second[keep]]])
    pairs = np.unique(np.concatenate(candidates), axis=0)
    blocks = np.split(pairs, range(BLOCK, len(pairs), BLOCK))
    return pairs[np.concatenate([_alike(*flat[block.T]) for block in blocks])].T


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = ((x.reshape(-1, 3) @ AS_SEEN).reshape(-1, 12 * 12, 3) for x in (first, second))
    difference = np.sqrt(np.square(first - second).sum(axis=(1, 2)) / first.shape[1])
    contrast = np.sqrt(((first + second) / 2)[..., 0].var(axis=1))
    return difference < np.minimum(MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST * contrast)
