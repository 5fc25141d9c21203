"""How the program handles Ctrl-C, and a standard output that cannot be written."""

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
BROKEN_PIPE = 141  # and one ended by SIGPIPE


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
    The process ends at once instead in three places: in an import, because jaxlib crashes if its
    loading is cut short; in a finaliser, where Python would print the exception and carry on; and
    after the block. That damages no file, because files are written atomically.
    """
    sys.unraisablehook = _on_unraisable
    if (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):  # A background job ignores it.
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
        if not may_raise:  # Ctrl-C was pressed, even if a library changed the exception.
            traceback.clear_frames(sys.exc_info()[2])  # This releases any decoding processes.
            gc.collect()
            _exit_interrupted()
        may_raise = False


def _on_unraisable(unraisable: Any) -> None:
    """Python calls this for an exception in a finaliser or a callback, which nobody can catch."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        _exit_interrupted()
    # After a checkpoint fails, its remaining writes raise this. The first failure is reported.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _exit_interrupted() -> NoReturn:
    with suppress(OSError):
        os.write(2, b"interrupted\n")
    exit_now(INTERRUPTED)


@contextmanager
def checked_output() -> Iterator[None]:
    """Within the block, a failure to print raises CifarJaxError.

    A closed pipe, as after `| head`, still raises BrokenPipeError.
    """
    if sys.stdout is None:
        raise CifarJaxError("standard output is closed; to discard it, send it to /dev/null")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    checked: Any = _CheckedStream(sys.stdout)
    with redirect_stdout(checked):
        try:
            yield
        finally:
            _CheckedStream(sys.stdout).flush()  # `train` on several hosts replaces `sys.stdout`.


class _CheckedStream:
    """A wrapper of standard output, whose write errors say that it was standard output."""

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
