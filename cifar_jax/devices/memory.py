"""Keep glibc from handing XLA's scratch memory back to the kernel after every call.

Getting it back costs a page fault for each 4 KB, a quarter or more of a CPU step's time.
"""

import ctypes
import functools
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8  # mallopt's option numbers
# These are address space; only what is used takes memory.
POOLS, POOL_BYTES, HUGE_PAGE_BYTES = 48, 32 << 20, 4 << 30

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
