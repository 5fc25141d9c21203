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
SPARE = 1.2  # The heap is trimmed once it holds this multiple of what it needs,
PAUSE = 15.0  # but at most once in this many seconds.
STATM = Path("/proc/self/statm")

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_keeping = False


@contextmanager
def kept_memory(worthwhile: bool = True) -> Iterator[None]:
    """Within the block, memory that is freed stays with the process, ready to be reused.

    Afterwards it is all returned to the system. Without glibc, or unless `worthwhile`, this does
    nothing.
    """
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
        # glibc's own limits reach these values in any program that uses large arrays.
        _libc.mallopt(MMAP_MAX, 65536)
        _libc.mallopt(MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(TRIM_THRESHOLD, 64 << 20)
        _libc.malloc_trim(0)
        _keeping = False


def return_unused_memory() -> None:
    """Give the kept memory back now, such as when the next work has arrays of other sizes."""
    if _libc is not None and _keeping:
        _libc.malloc_trim(0)


class HeapTrimmer:
    """Call it between training steps, and it returns kept memory that is no longer reused.

    Now and then glibc cannot reuse a freed block, for want of a few bytes to align it, and takes
    another. After memory is returned, the needed part must be faulted in again, so this is done
    seldom.
    """

    def __init__(self) -> None:
        self._needed: int | None = None
        self._trimmed_at = time.monotonic()

    def __call__(self) -> None:
        if not _keeping or not STATM.exists():
            return
        resident, shared = map(int, STATM.read_text().split()[1:3])
        self._needed = self._needed or resident - shared
        if resident - shared > SPARE * self._needed and time.monotonic() > self._trimmed_at + PAUSE:
            return_unused_memory()
            self._needed, self._trimmed_at = None, time.monotonic()


def use_one_heap() -> None:
    """Let all threads reuse the same freed memory.

    This cannot be undone, so the command line calls it and the Python API does not.
    """
    if _libc is not None:
        _libc.mallopt(ARENA_MAX, 1)


def _lay_out_heap(libc: ctypes.CDLL) -> None:
    """Reserve pools for small blocks, and above them huge pages for large ones."""
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.free.argtypes = [ctypes.c_void_p]
    _make_pools(libc)
    if start := libc.malloc(HUGE_PAGE_BYTES):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(start)


@functools.cache
def _make_pools(libc: ctypes.CDLL) -> None:
    """Give small blocks room of their own, or they would fragment the freed scratch memory."""
    pools = [libc.malloc(POOL_BYTES) for _ in range(POOLS)]
    for pool in filter(None, pools):
        libc.realloc(ctypes.c_void_p(pool), ctypes.c_size_t(1))  # One byte keeps the pools apart.
