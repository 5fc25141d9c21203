"""Turn Ctrl-C and SIGTERM into a request that the loop answers between dispatches."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def stop_requests(
    signals: Sequence[int] = (signal.SIGINT, signal.SIGTERM),
) -> Iterator[threading.Event]:
    """A second signal acts at once, as it would have without this."""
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
    """Ctrl-C acts once the block has ended. jaxlib crashes if its loading is cut short."""
    with stop_requests([signal.SIGINT]) as requested:
        yield
    if requested.is_set():
        signal.raise_signal(signal.SIGINT)
