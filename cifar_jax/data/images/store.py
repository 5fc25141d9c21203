"""Decode a part of a source once, on all cores, into a memory-mapped cache."""

import errno
import json
import math
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.console import progress
from cifar_jax.data.images.hashing import content_hashes
from cifar_jax.data.images.parallel import mapped
from cifar_jax.data.sources.source import Part
from cifar_jax.data.splits.copies import THUMBNAIL_SHAPE

VERSION = 1  # raise it when the decoder's pixels or this layout change
JOB_BYTES = 1 << 20  # of decoded pixels

Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Store:
    """A row for each picture of a part. An unreadable picture's row is blank."""

    pixels: np.ndarray
    hashes: np.ndarray
    coloured: np.ndarray  # whether the picture had colour channels before it was fitted
    thumbnails: np.ndarray | None  # for finding near copies
    problems: dict[int, str]  # why each unreadable row is so


def stored_as_is(images: np.ndarray) -> Store:
    coloured = np.full(len(images), images.shape[-1] == 3)
    return Store(images, content_hashes(images), coloured, None, {})


def stored(subject: str, part: Part, shape: Shape, resize: str) -> Store:
    """`subject` names the part in the cache, where a newer version of it replaces the older."""
    from cifar_jax.data.cache import cached_dir

    fill = partial(_fill, part.pictures, shape, resize)
    folder = cached_dir("decoded", f"{subject} {shape} {resize}", f"{VERSION}-{part.stamp}", fill)
    arrays = {
        name: np.asarray(np.memmap(folder / name, dtype, "r", shape=(len(part.labels), *row)))
        for name, (dtype, row) in _layout(shape).items()
    }
    return Store(**arrays, problems=dict(json.loads((folder / "problems.json").read_bytes())))


def _layout(shape: Shape) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """The type and shape of a row in each array."""
    return {
        "pixels": (np.uint8, shape),
        "hashes": (np.uint64, ()),
        "coloured": (np.bool_, ()),
        "thumbnails": (np.uint8, THUMBNAIL_SHAPE),
    }


def _fill(pictures: Any, shape: Shape, resize: str, folder: Path) -> None:
    count = len(pictures)
    if (needed := count * math.prod(shape)) > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, f"the decoded images need {needed / 1e9:.1f} GB")
    # Few pictures may well be large ones, so they too are spread over many jobs.
    step = max(1, min(count // 200, JOB_BYTES // math.prod(shape), 256))
    jobs = (pictures[start : start + step] for start in range(0, count, step))
    work = partial(_decode_all, shape=shape, resize=resize)
    problems: list[tuple[int, str]] = []
    with ExitStack() as stack:
        # Plain writes, since a full disk kills a process that writes through a memory map.
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _layout(shape)}
        bar = stack.enter_context(progress(total=count, desc="decoding", unit=" images"))
        for job, (arrays, reasons) in enumerate(mapped(work, jobs)):
            for name, array in arrays.items():
                files[name].write(array.data)
            problems += [(job * step + row, reason) for row, reason in reasons.items()]
            bar.update(len(arrays["hashes"]))
    (folder / "problems.json").write_text(json.dumps(problems))


def _decode_all(
    pictures: Any, shape: Shape, resize: str
) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    from cifar_jax.data.images.decoding import DRAFT_SIDE, fitted, upright
    from cifar_jax.data.images.picture_files import Unreadable

    arrays = {
        name: np.zeros((len(pictures), *row), dtype)
        for name, (dtype, row) in _layout(shape).items()
    }
    reasons = {}
    for row, picture in enumerate(pictures):
        try:
            # Identity comes from a decoding that does not depend on `shape`, so splits do not.
            image = upright(picture)
            detailed = upright(picture, max(shape)) if max(shape) > DRAFT_SIDE else image
        except Unreadable as error:
            reasons[row] = error.reason
            continue
        arrays["pixels"][row] = fitted(detailed, shape, resize)
        arrays["hashes"][row] = content_hashes(np.atleast_3d(np.asarray(image))[None])[0]
        arrays["coloured"][row] = image.mode == "RGB"
        arrays["thumbnails"][row] = fitted(image, THUMBNAIL_SHAPE, "stretch")
    return arrays, reasons
