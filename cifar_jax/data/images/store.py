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
import xxhash

from cifar_jax.console import progress
from cifar_jax.data.cache import cached_dir
from cifar_jax.data.images import signatures
from cifar_jax.data.images.decoding import DRAFT_SIDE, ImageFormat, Photo, fitted, read_photo
from cifar_jax.data.images.depth import ValueRange
from cifar_jax.data.images.parallel import mapped
from cifar_jax.data.images.picture_files import Unreadable
from cifar_jax.data.images.signatures import content_hashes
from cifar_jax.data.sources.source import Part

VERSION = 3  # raise it when the decoder's pixels or this layout change
JOB_BYTES = 1 << 20  # of decoded pixels

Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Store:
    """A row for each picture of a part. An unreadable picture's row is blank."""

    pixels: np.ndarray
    hashes: np.ndarray
    coloured: np.ndarray  # whether the picture had colour channels before it was fitted
    extremes: np.ndarray  # a deep picture's lowest and highest value; NaN for an 8-bit one
    times: np.ndarray  # when it was taken, in seconds; 0 if that is unknown
    thumbnails: np.ndarray | None  # for finding copies; None for a named benchmark set
    problems: dict[int, str]  # why each unreadable row is so


def stored_as_is(images: np.ndarray) -> Store:
    """A store for a benchmark set's images, which have the wanted shape already."""
    count, coloured = len(images), images.shape[-1] == 3
    extremes, times = np.full((count, 2), np.nan), np.zeros(count, np.int64)
    return Store(
        images, content_hashes(images), np.full(count, coloured), extremes, times, None, {}
    )


def stored(subject: str, part: Part, image_format: ImageFormat) -> Store:
    """The part's decoded pictures, from the cache if they are there.

    `subject` names the part in the cache, where a newer version of it replaces the older.
    """
    fill = partial(_fill, part.pictures, image_format)
    folder = cached_dir("decoded", f"{subject} {image_format}", f"{VERSION}-{part.stamp}", fill)
    arrays = {
        name: np.asarray(np.memmap(folder / name, dtype, "r", shape=(len(part.labels), *row)))
        for name, (dtype, row) in _layout(image_format.shape).items()
    }
    return Store(**arrays, problems=dict(json.loads((folder / "problems.json").read_bytes())))


def _layout(shape: Shape) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """The type and shape of a row in each array."""
    return {
        "pixels": (np.uint8, shape),
        "hashes": (np.uint64, ()),
        "coloured": (np.bool_, ()),
        "extremes": (np.float64, (2,)),
        "times": (np.int64, ()),
        "thumbnails": (np.uint8, (signatures.SIDE, signatures.SIDE)),
    }


def _fill(pictures: Any, image_format: ImageFormat, folder: Path) -> None:
    count, shape = len(pictures), image_format.shape
    if (needed := count * math.prod(shape)) > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, f"the decoded images need {needed / 1e9:.1f} GB")
    # Few pictures may well be large ones, so they too are spread over many jobs.
    step = max(1, min(count // 200, JOB_BYTES // math.prod(shape), 256))
    jobs = (pictures[start : start + step] for start in range(0, count, step))
    work = partial(_decode_all, image_format=image_format)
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
    pictures: Any, image_format: ImageFormat
) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    shape, value_range = image_format.shape, image_format.value_range
    arrays = {
        name: np.zeros((len(pictures), *row), dtype)
        for name, (dtype, row) in _layout(shape).items()
    }
    arrays["extremes"][:] = np.nan
    reasons = {}
    for row, picture in enumerate(pictures):
        try:
            # Identity comes from a decoding that does not depend on `shape`, so splits do not.
            photo = detailed = read_photo(picture, 0, value_range)
            if max(shape) > DRAFT_SIDE:
                detailed = read_photo(picture, max(shape), value_range)
        except Unreadable as error:
            reasons[row] = error.reason
            continue
        arrays["pixels"][row] = fitted(detailed.image, shape, image_format.resize)
        arrays["hashes"][row] = _identity(photo, value_range)
        arrays["coloured"][row] = photo.image.mode == "RGB"
        arrays["times"][row] = photo.taken
        arrays["thumbnails"][row] = signatures.thumbnail(photo.image)
        if photo.deep_values is not None:
            arrays["extremes"][row] = photo.deep_values.min(), photo.deep_values.max()
    return arrays, reasons


def _identity(photo: Photo, value_range: ValueRange) -> int:
    if value_range and photo.deep_values is not None:  # It must not change with the range.
        return xxhash.xxh3_64_intdigest(photo.deep_values.astype(np.float32).tobytes())
    return content_hashes(np.atleast_3d(np.asarray(photo.image))[None])[0]
