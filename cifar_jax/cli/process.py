"""How the process answers Ctrl-C, and a standard output that cannot be written."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from types import FrameType
from typing import Any, NoReturn

from cifar_jax.errors import CifarJaxError

INTERRUPTED = 130  # the status that shells give a process ended by SIGINT


def exit_now(status: int) -> NoReturn:
    """End without Python's shutdown, which can hang or crash while JAX's threads are at work."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)


@contextmanager
def quiet_interrupts() -> Iterator[None]:
    """From here on, Ctrl-C ends the process with status 130 and one line.

    The first Ctrl-C raises `KeyboardInterrupt`, so that locks and scratch files are cleaned up.
    Where that is unsafe the process ends at once, which every file that we write survives: in an
    import, because jaxlib crashes if its loading is cut short; in a finaliser, where Python would
    print the exception and carry on; and after the block.
    """
    sys.unraisablehook = _on_unraisable
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        yield
        return
    may_raise = True

    def on_signal(_: int, frame: FrameType | None) -> None:
        nonlocal may_raise
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if not may_raise or "<frozen importlib._bootstrap>" in files:
            _exit_interrupted()
        may_raise = False
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_signal)
    try:
        yield
    finally:
        if not may_raise:  # whatever a library has made of the KeyboardInterrupt on its way here
            traceback.clear_frames(sys.exc_info()[2])  # which lets go of any decoding processes
            gc.collect()
            _exit_interrupted()
        may_raise = False


def _on_unraisable(unraisable: Any) -> None:
    """Python calls this for an exception in a finaliser or a callback, which nobody can catch."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        _exit_interrupted()
    # When a checkpoint fails, its other writes find Orbax gone. The failure itself is reported.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _exit_interrupted() -> NoReturn:
    with suppress(OSError):
        os.write(2, b"interrupted\n")
    exit_now(INTERRUPTED)


@contextmanager
def checked_output() -> Iterator[None]:
    """Within the block, a failure to print raises `CifarJaxError`, or else `BrokenPipeError`."""
    if sys.stdout is None:
        raise CifarJaxError("standard output is closed; to discard it, send it to /dev/null")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    checked: Any = _CheckedStream(sys.stdout)
    with redirect_stdout(checked):
        try:
            yield
        finally:
            _CheckedStream(sys.stdout).flush()  # `train` on several hosts opens its own


class _CheckedStream:
    """Standard output, with its failures told apart from those of any other file."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._naming_failure():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._naming_failure():
            self._stream.flush()

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes once more as it ends, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise CifarJaxError(f"cannot write to standard output: {error.strerror}") from error
