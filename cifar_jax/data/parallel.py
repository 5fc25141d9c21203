"""Map a function over jobs on all cores, in order, and only a little ahead of the consumer."""

import itertools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from cifar_jax.errors import CifarJaxError

Job = TypeVar("Job")
Result = TypeVar("Result")


def mapped(
    function: Callable[[Job], Result], jobs: Iterable[Job], processes: bool = False
) -> Iterator[Result]:
    """Threads start at once, and suit work that is mostly outside Python, like a large photo.

    Processes take a moment to start, and suit many small pictures, which hold the interpreter.
    """
    jobs = iter(jobs)
    first = list(itertools.islice(jobs, 2))
    if len(first) < 2:
        yield from map(function, first)
        return

    # Unlike multiprocessing, loky neither forks JAX's threads nor runs the user's script again.
    import loky

    cores = loky.cpu_count()
    pool: Executor = ThreadPoolExecutor(cores)
    if processes and cores > 1:
        pool = loky.ProcessPoolExecutor(cores, initializer=_follow, initargs=(os.getpid(),))
    pending: deque[Future[Result]] = deque()
    try:
        for job in itertools.chain(first, jobs):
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
