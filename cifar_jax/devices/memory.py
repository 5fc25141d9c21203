"""Keep glibc from handing XLA's scratch memory back to the kernel after every call.

Getting it back costs a page fault for each 4 KB, a quarter or more of a CPU step's time.
"""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8  # mallopt's option numbers
HUGE_PAGE_BYTES = 4 << 30  # of address space; only what is used takes memory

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
    _grow_heap_in_huge_pages(_libc)
    try:
        yield
    finally:
        # Where glibc's self-adjusting limits end up in any program that uses large arrays.
        _libc.mallopt(MMAP_MAX, 65536)
        _libc.mallopt(MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(TRIM_THRESHOLD, 64 << 20)
        _libc.malloc_trim(0)
        _keeping = False


def use_one_heap() -> None:
    """Let all threads reuse the same freed memory. This cannot be undone, so no library call does."""
    if _libc is not None:
        _libc.mallopt(ARENA_MAX, 1)


def _grow_heap_in_huge_pages(libc: ctypes.CDLL) -> None:
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(HUGE_PAGE_BYTES)):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
