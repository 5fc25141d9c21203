"""Map a function over jobs on all cores, in order, and only a little ahead of the consumer."""

import itertools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from cifar_jax.errors import CifarJaxError

Job = TypeVar("Job", bound=Sized)
Result = TypeVar("Result")

TRIAL_SECONDS = 0.15  # about what starting processes costs
# Decoding a large picture runs outside Python, so threads share it well. Small pictures hold the
# interpreter, and take twice as long on threads as on none: they need processes.
SMALL_PICTURE_SECONDS = 0.001
MAX_PROCESSES = 16  # more would only wait for the one that gathers their results


def mapped(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """A job is some pictures. The first jobs run here, which shows what suits the rest."""
    jobs, seconds, pictures = iter(jobs), 0.0, 0
    for job in jobs:
        if seconds > TRIAL_SECONDS:
            are_small = seconds / pictures < SMALL_PICTURE_SECONDS
            yield from _pooled(function, itertools.chain([job], jobs), processes=are_small)
            return
        start = time.perf_counter()
        result = function(job)
        seconds, pictures = seconds + time.perf_counter() - start, pictures + len(job)
        yield result


def _pooled(
    function: Callable[[Job], Result], jobs: Iterable[Job], processes: bool
) -> Iterator[Result]:
    # Unlike multiprocessing, loky neither forks JAX's threads nor runs the user's script again.
    import loky

    cores = loky.cpu_count()
    pool: Executor = ThreadPoolExecutor(cores)
    if processes and cores > 1:
        cores = min(cores, MAX_PROCESSES)
        pool = loky.ProcessPoolExecutor(cores, initializer=_follow, initargs=(os.getpid(),))
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > 3 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise CifarJaxError("a decoding process was killed, perhaps for lack of memory") from error
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()


def _follow(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
