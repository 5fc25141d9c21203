"""Map a function over jobs on all cores, in order, and only a little ahead of the consumer."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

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
    pool: Executor
    pool = loky.ProcessPoolExecutor(cores) if processes and cores > 1 else ThreadPoolExecutor(cores)
    pending: deque[Future[Result]] = deque()
    try:
        for job in itertools.chain(first, jobs):
            pending.append(pool.submit(function, job))
            if len(pending) > 3 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()
