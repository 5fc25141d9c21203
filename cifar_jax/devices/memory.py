"""Keep glibc from handing XLA's scratch memory back to the kernel after every call.

Getting it back costs a page fault for each 4 KB, a quarter or more of a CPU step's time.
"""

import ctypes
import mmap
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8  # mallopt's option numbers
HUGE_PAGE_BYTES = 4 << 30  # This is address space; only what is used takes memory.

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_keeping, _returned_at = False, 0.0


@contextmanager
def kept_memory() -> Iterator[None]:
    """Within the block, memory that is freed stays with the process, ready to be reused.

    Afterwards it is all returned to the system. Without glibc this does nothing.
    """
    global _keeping
    if _libc is None or _keeping:
        yield
        return
    _keeping = True
    _libc.mallopt(MMAP_MAX, 0)
    _libc.mallopt(TRIM_THRESHOLD, -1)
    _ask_for_huge_pages(_libc)
    try:
        yield
    finally:
        # glibc's own limits reach these values in any program that uses large arrays.
        _libc.mallopt(MMAP_MAX, 65536)
        _libc.mallopt(MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(TRIM_THRESHOLD, 64 << 20)
        _libc.malloc_trim(0)
        _keeping = False


def return_unused_memory(pause: float = 0.0) -> None:
    """Give the kept memory back, unless that was done within the last `pause` seconds.

    Call it when the next work has arrays of other sizes, and now and then in a long run, whose
    heap would otherwise fill with gaps. What is still needed must then be faulted in again.
    """
    global _returned_at
    if _libc is not None and _keeping and time.monotonic() >= _returned_at + pause:
        _libc.malloc_trim(0)
        _returned_at = time.monotonic()


def use_one_heap() -> None:
    """Let all threads reuse the same freed memory.

    This cannot be undone, so the command line calls it and the Python API does not.
    """
    if _libc is not None:
        _libc.mallopt(ARENA_MAX, 1)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Mark the heap's next gigabytes for pages of 2 MB, which need far fewer page faults."""
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.free.argtypes = [ctypes.c_void_p]
    if start := libc.malloc(HUGE_PAGE_BYTES):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(start)
