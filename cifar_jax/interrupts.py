"""Delay Ctrl-C and SIGTERM until it is safe to stop, such as between two training steps."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def stop_requests(
    signals: Sequence[int] = (signal.SIGINT, signal.SIGTERM),
) -> Iterator[threading.Event]:
    """Yield an event that is set, in place of any interruption, when one of `signals` arrives.

    A second signal has its usual effect at once. Python delivers signals only to the main thread,
    so in any other the event is never set.
    """
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = signals if in_main_thread else ()
    previous = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in numbers:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()


@contextmanager
def postponing_ctrl_c() -> Iterator[None]:
    """Delay Ctrl-C until the block ends, because jaxlib crashes if its import is interrupted."""
    with stop_requests([signal.SIGINT]) as requested:
        yield
    if requested.is_set():
        signal.raise_signal(signal.SIGINT)
