"""Hold a folder for one process at a time, in such a way that a killed one never blocks the next.

The system frees a file lock however its process ends. But some file systems have no locks, some
keep each host's apart, and some keep those of a host that died. So the holder also touches a file
now and then, and where the lock cannot be trusted, a second process watches for that heartbeat.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.files import write_text, writing

BEAT_SECONDS, SILENT_BEATS = 2.0, 5


class Busy(InputError):
    """Another process holds the folder."""


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Hold the folder while the block runs. Raises `Busy` if another process holds it."""
    lock, holder_file = folder / ".lock", folder / ".holder"
    here = f" on {socket.gethostname()}"
    with ExitStack() as stack:
        locked, (holder, _) = _try_lock(lock, stack), _read(holder_file)
        can_trust_lock = not holder or (holder.endswith(here) and locked is not None)
        is_busy = locked is False if can_trust_lock else _is_alive(holder_file, holder)
        if is_busy:
            raise Busy(
                f"{holder or 'another process'} is working in {folder}; stop it, or wait for it"
            )
        if locked is False:  # The lock is a dead host's.
            lock.unlink()
            _try_lock(lock, stack)
        write_text(holder_file, f"process {os.getpid()}{here}")
        stack.callback(holder_file.unlink, missing_ok=True)
        done = threading.Event()
        stack.callback(done.set)
        threading.Thread(target=_send_heartbeats, args=(holder_file, done), daemon=True).start()
        yield


def _try_lock(path: Path, stack: ExitStack) -> bool | None:
    """Whether the lock was taken, or None if the file system has no locks."""
    with writing(path):
        try:
            stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
        except filelock.Timeout:
            return False
        except (OSError, NotImplementedError):  # a folder that cannot be written fails later
            return None
    return True


def _read(holder_file: Path) -> tuple[str, int]:
    """Who holds the folder, and their last sign of life. Opening the file gets past NFS's cache."""
    with suppress(OSError), holder_file.open(errors="replace") as file:
        return file.read(300), os.fstat(file.fileno()).st_mtime_ns
    return "", 0


def _is_alive(holder_file: Path, holder: str) -> bool:
    """Whether the holder still touches its file. Hosts' clocks differ, so only a change counts."""
    notice(f"making sure that {holder} has ended")
    before = _read(holder_file)
    for _ in range(SILENT_BEATS):
        time.sleep(BEAT_SECONDS)
        if (now := _read(holder_file)) != before:
            return bool(now[0])
    return False


def _send_heartbeats(holder_file: Path, done: threading.Event) -> None:
    while not done.wait(BEAT_SECONDS):
        with suppress(OSError):
            os.utime(holder_file)
