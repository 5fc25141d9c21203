"""The hardware, and the process-wide settings that suit it."""

import ctypes
import platform


def tune_process() -> None:
    """Settings for a process that is ours alone: the command line calls this, an import never."""
    if platform.libc_ver()[0] == "glibc":
        # XLA frees and allocates its scratch memory every call. Keep it, or page faults cost 25%.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
