"""Unlabelled pictures for `predict`: files, folders and archives, as batches."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.images.decoding import ImageFormat
from cifar_jax.data.images.parallel import mapped
from cifar_jax.data.images.picture_files import Unreadable
from cifar_jax.data.sources.archives import is_archive, members
from cifar_jax.data.sources.listing import SIGNATURE_BYTES, is_picture, walk
from cifar_jax.errors import InputError

JOB_BYTES = 1 << 20  # of files, and so a few milliseconds of work


class Found(NamedTuple):
    """A picture to classify: its name in the output, its path or bytes, and any fault so far."""

    name: str
    picture: str | bytes
    problem: str = ""  # why a folder or an archive could not be read to its end


class Decoded(NamedTuple):
    """A picture's uint8 pixels, or the reason why it has none."""

    name: str
    pixels: np.ndarray | None
    problem: str = ""


def decoded_pictures(
    paths: Sequence[str | os.PathLike[str]], image_format: ImageFormat
) -> Iterator[Decoded]:
    """Every picture in these files, folders and archives, in order, whether readable or not.

    Raises `InputError` for a path that does not exist, or that holds no pictures.
    """
    for path in paths:
        if not os.path.lexists(path):
            raise InputError(f"{path} does not exist; give a picture, a folder or an archive")
    found = itertools.chain.from_iterable(_find(os.fspath(path)) for path in paths)
    work = partial(_decode_all, image_format=image_format)
    for results in mapped(work, _jobs(found)):
        yield from results


def read_pictures(
    paths: Sequence[str | os.PathLike[str]],
    image_format: ImageFormat,
    batch_size: int,
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Names and uint8 images, `batch_size` at a time; the last batch may be smaller.

    An unreadable picture within a folder or an archive is skipped with a notice. One of `paths`
    that is itself unreadable raises `InputError`.
    """
    given = {os.fspath(path) for path in paths}
    readable = _readable(decoded_pictures(paths, image_format), given)
    batch = list(itertools.islice(readable, batch_size))
    if not batch:
        raise InputError(f"no picture in {', '.join(map(str, paths))} could be read")
    while batch:
        yield [name for name, _ in batch], np.stack([pixels for _, pixels in batch])
        batch = list(itertools.islice(readable, batch_size))


def _find(path: str) -> Iterator[Found]:
    found = _pictures_in(path)
    if (first := next(found, None)) is None:
        raise InputError(f"{path} holds no pictures")
    yield first
    yield from found


def _pictures_in(path: str) -> Iterator[Found]:
    inside = os.path.join(path, "")  # noqa: PTH118 (keeps the path as it was typed)
    try:
        if Path(path).is_dir():
            files = (inside + name for name in walk(path))
            yield from (Found(file, file) for file in files if is_picture(file))
        elif is_archive(Path(path)):
            for name, content in members(Path(path)):
                if is_picture(name, content[:SIGNATURE_BYTES]):
                    yield Found(inside + name, content)
        else:
            yield Found(path, path)
    except InputError as error:
        yield Found(path, b"", str(error))


def _jobs(found: Iterable[Found]) -> Iterator[list[Found]]:
    """Small pictures go many to a job, large ones alone."""
    job, weight = [], 0
    for item in found:
        job.append(item)
        weight += max(_size(item.picture), JOB_BYTES // 128)
        if weight >= JOB_BYTES:
            yield job
            job, weight = [], 0
    if job:
        yield job


def _size(picture: str | bytes) -> int:
    try:
        return len(picture) if isinstance(picture, bytes) else Path(picture).stat().st_size
    except OSError:  # the decoder will say why
        return 0


def _decode_all(job: list[Found], image_format: ImageFormat) -> list[Decoded]:
    results = []
    for name, picture, problem in job:
        try:
            pixels = None if problem else image_format.decode(picture)
            results.append(Decoded(name, pixels, problem))
        except Unreadable as error:
            results.append(Decoded(name, None, error.reason))
    return results


def _readable(results: Iterable[Decoded], given: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    for name, pixels, problem in results:
        if pixels is not None:
            yield name, pixels
        elif name in given:
            raise InputError(problem if name in problem else f"cannot read {name}: {problem}")
        else:
            notice(f"skipped {name}: {problem}")
