"""Run a measurement in a fresh process, and put ratios into words."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

SECONDS = 1.5  # for which something quick is repeated


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_gb: float


def python(*arguments: object, status: int = 0) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=output, stderr=errors
        )
        _, result, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(result)
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            sys.exit(f"{arguments} failed:\n{errors.read()}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Finished(output.read(), seconds, usage.ru_maxrss * unit / 1e9)


def median_seconds(call: Callable[[], Any]) -> float:
    call()
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < SECONDS:
        seconds.append(timeit.timeit(call, number=1))
    return statistics.median(seconds)


def rate_of(classify: Callable[[Any], Any], images: Any) -> float:
    return len(images) / median_seconds(lambda: classify(images))


def times(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
