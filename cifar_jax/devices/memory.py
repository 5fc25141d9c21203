"""Keep glibc from handing XLA's scratch memory back to the kernel after every call.

Getting it back costs a page fault for each 4 KB, a quarter or more of a CPU step's time.
"""

import ctypes
import functools
import mmap
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8  # mallopt's option numbers
# These are address space; only what is used takes memory.
POOLS, POOL_BYTES, HUGE_PAGE_BYTES = 48, 32 << 20, 4 << 30
SPARE, PAUSE = 1.2, 15.0  # tidy past this multiple of the need, but this many seconds apart
STATM = Path("/proc/self/statm")

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_keeping = False


@contextmanager
def kept_memory(worthwhile: bool = True) -> Iterator[None]:
    """Within the block, freed memory stays with the process. Afterwards it is all returned."""
    global _keeping
    if _libc is None or _keeping or not worthwhile:
        yield
        return
    _keeping = True
    _libc.mallopt(MMAP_MAX, 0)
    _libc.mallopt(TRIM_THRESHOLD, -1)
    _lay_out_heap(_libc)
    try:
        yield
    finally:
        # Where glibc's self-adjusting limits end up in any program that uses large arrays.
        _libc.mallopt(MMAP_MAX, 65536)
        _libc.mallopt(MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(TRIM_THRESHOLD, 64 << 20)
        _libc.malloc_trim(0)
        _keeping = False


def return_unused_memory() -> None:
    """For when the work changes shape, and what was kept for the old shape would lie idle."""
    if _libc is not None and _keeping:
        _libc.malloc_trim(0)


class Tidier:
    """Between calls of one function, returns the scratch memory that the heap has lost track of.

    Now and then glibc cannot reuse a freed block, for want of a few bytes to align it, and takes
    another. Returning memory means faulting the needed part in again, so this does it seldom.
    """

    def __init__(self) -> None:
        self._needed: int | None = None
        self._tidied_at = time.monotonic()

    def __call__(self) -> None:
        if not _keeping or not STATM.exists():
            return
        resident, shared = map(int, STATM.read_text().split()[1:3])
        self._needed = self._needed or resident - shared
        if resident - shared > SPARE * self._needed and time.monotonic() > self._tidied_at + PAUSE:
            return_unused_memory()
            self._needed, self._tidied_at = None, time.monotonic()


def use_one_heap() -> None:
    """Let all threads reuse the same freed memory. It cannot be undone, so only commands ask."""
    if _libc is not None:
        _libc.mallopt(ARENA_MAX, 1)


def _lay_out_heap(libc: ctypes.CDLL) -> None:
    """Pools for small blocks, and above them huge pages for large ones."""
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.free.argtypes = [ctypes.c_void_p]
    _make_pools(libc)
    if start := libc.malloc(HUGE_PAGE_BYTES):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(start)


@functools.cache
def _make_pools(libc: ctypes.CDLL) -> None:
    """Otherwise small blocks settle in freed scratch memory, and the next call needs more."""
    pools = [libc.malloc(POOL_BYTES) for _ in range(POOLS)]
    for pool in filter(None, pools):
        libc.realloc(ctypes.c_void_p(pool), ctypes.c_size_t(1))  # its first byte stays, as a wall
