"""Unlabelled pictures for `predict`: files, folders and archives, as batches."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cifar_jax.console import notice
from cifar_jax.data.images.decoding import decode
from cifar_jax.data.images.parallel import mapped
from cifar_jax.data.images.picture_files import Unreadable
from cifar_jax.data.sources.archives import is_archive, members
from cifar_jax.data.sources.listing import SIGNATURE_BYTES, is_picture, walk
from cifar_jax.errors import InputError

JOB_BYTES = 1 << 20  # of files, and so a few milliseconds of work


class Found(NamedTuple):
    name: str
    picture: str | bytes
    named_directly: bool = False


def read_pictures(
    paths: Sequence[str | os.PathLike[str]],
    image_shape: Sequence[int],
    resize: str,
    batch_size: int,
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Names and uint8 images, `batch_size` at a time; the last batch may be smaller."""
    for path in paths:
        if not Path(path).exists():
            raise InputError(f"{path} does not exist; give a picture, a folder or an archive")
    found = itertools.chain.from_iterable(_find(os.fspath(path)) for path in paths)
    work = partial(_decode_all, image_shape=image_shape, resize=resize)
    readable = _readable(itertools.chain.from_iterable(mapped(work, _jobs(found))))
    batch = list(itertools.islice(readable, batch_size))
    if not batch:
        raise InputError(f"no picture in {', '.join(map(str, paths))} could be read")
    while batch:
        yield [name for name, _ in batch], np.stack([pixels for _, pixels in batch])
        batch = list(itertools.islice(readable, batch_size))


def _find(path: str) -> Iterator[Found]:
    inside = os.path.join(path, "")  # noqa: PTH118 (keeps the path as it was typed)
    if Path(path).is_dir():
        files = (inside + name for name in walk(path))
        found = (Found(file, file) for file in files if is_picture(file))
    elif is_archive(Path(path)):
        found = (
            Found(inside + name, content)
            for name, content in members(Path(path))
            if is_picture(name, content[:SIGNATURE_BYTES])
        )
    else:
        found = (Found(file, file, named_directly=True) for file in [path])
    if (first := next(found, None)) is None:
        raise InputError(f"{path} holds no pictures")
    yield first
    yield from found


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


def _decode_all(
    job: list[Found], image_shape: Sequence[int], resize: str
) -> list[tuple[str, np.ndarray | str]]:
    """Each name with its pixels, or with the reason why it has none."""
    results: list[tuple[str, np.ndarray | str]] = []
    for name, picture, named_directly in job:
        try:
            results.append((name, decode(picture, image_shape, resize)))
        except Unreadable as error:
            if named_directly:
                raise InputError(str(error)) from error  # which can cross between processes
            results.append((name, error.reason))
    return results


def _readable(results: Iterable[tuple[str, np.ndarray | str]]) -> Iterator[tuple[str, np.ndarray]]:
    for name, result in results:
        if isinstance(result, str):
            notice(f"skipped {name}: {result}")
        else:
            yield name, result
