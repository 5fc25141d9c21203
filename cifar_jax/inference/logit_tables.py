"""Logits that may not fit in memory: 50,000 images of 10,000 classes have 2 GB of them.

A large table lies in a temporary file, and is an ordinary array to whoever reads it. Reading it
through `row_blocks` keeps only one block in memory at a time.
"""

import contextlib
import io
import itertools
import mmap
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from cifar_jax.console import progress
from cifar_jax.errors import CifarJaxError
from cifar_jax.objective import probabilities

MOST_BYTES_IN_MEMORY = 64 << 20
BLOCK_VALUES = 1 << 18  # so that a block and its float64 copies stay in the processor's cache


class LogitTable:
    """Collects float32 logits of a known shape, (images, classes), a block of rows at a time."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        is_large = 4 * shape[0] * shape[1] > MOST_BYTES_IN_MEMORY
        self._file = tempfile.TemporaryFile() if is_large else io.BytesIO()  # noqa: SIM115

    def __enter__(self) -> "LogitTable":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # `append` has reported a full disk already
            self._file.close()  # a mapping outlives its file

    def append(self, rows: np.ndarray) -> None:
        """Raises CifarJaxError if the temporary folder's disk is full."""
        try:
            self._file.write(np.ascontiguousarray(rows, np.float32).data)
            self._file.flush()
        except OSError as error:
            raise CifarJaxError(
                f"cannot keep the logits in {tempfile.gettempdir()}: {error.strerror}; make room "
                "there, or set TMPDIR to another folder"
            ) from error

    def array(self) -> np.ndarray:
        """All the rows, once they have been appended. The array stays valid after `with` ends."""
        if isinstance(self._file, io.BytesIO):
            return np.frombuffer(self._file.getvalue(), np.float32).reshape(self._shape).copy()
        mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self._shape, np.float32, mapping)


def joined(blocks: Iterator[np.ndarray], count: int) -> np.ndarray:
    """One table of `count` rows, from at least one block of them, in bounded memory."""
    first = next(blocks)
    with LogitTable((count, first.shape[1])) as table:
        for block in itertools.chain([first], blocks):
            table.append(block)
        return table.array()


def row_blocks(logits: np.ndarray) -> Iterator[slice]:
    """Slices that cover the rows in order. Even a table with no rows has one."""
    step = max(BLOCK_VALUES // logits.shape[1], 1)
    for start in range(0, max(len(logits), 1), step):
        yield slice(start, start + step)
        release_pages(logits)


def per_image(
    measure: Callable[..., tuple[np.ndarray, ...]], logits: np.ndarray, *others: np.ndarray
) -> list[np.ndarray]:
    """Call `measure(logits, *others)` on each block of rows, and join each array that it returns.

    `others` have an entry for each image, as labels do. A long pass shows its progress.
    """
    parts = []
    with progress(total=len(logits), desc="measuring", unit=" images") as bar:
        for rows in row_blocks(logits):
            parts.append(measure(logits[rows], *(other[rows] for other in others)))
            bar.update(len(parts[-1][0]))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def top_classes(logits: np.ndarray) -> np.ndarray:
    """Each image's likeliest class, in bounded memory."""
    return per_image(lambda block: (block.argmax(axis=1),), logits)[0]


def top_probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Each image's confidence, which is its highest probability, in bounded memory."""
    return per_image(lambda block: (probabilities(block, temperature).max(axis=1),), logits)[0]


def write_table(file: IO[bytes], logits: np.ndarray) -> None:
    """Write float32 logits in the format of `np.save`, a block at a time."""
    header = {"descr": "<f4", "fortran_order": False, "shape": logits.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for rows in row_blocks(logits):
        file.write(logits[rows].tobytes())


def read_table(file: IO[bytes]) -> np.ndarray:
    """Read what `write_table` wrote, a block at a time. Raises ValueError for another format."""
    np.lib.format.read_magic(file)
    (count, classes), _, _ = np.lib.format.read_array_header_1_0(file)
    with LogitTable((count, classes)) as table:
        while block := file.read(4 * BLOCK_VALUES):
            table.append(np.frombuffer(block, np.float32))
        return table.array()


def release_pages(array: np.ndarray) -> None:
    """Every page of a mapped file that has been read would otherwise stay in memory."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        with memoryview(owner) as view:
            if view.readonly:  # A private mapping that can be written would lose its changes.
                owner.madvise(mmap.MADV_DONTNEED)
