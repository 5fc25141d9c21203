"""Text for the terminal. Notices and progress go to standard error, apart from the results."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_printed: ContextVar[set[str] | None] = ContextVar("printed", default=None)


def printable(text: str) -> str:
    """Escape control characters, so that a file or class name cannot send terminal commands."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(rows: Sequence[Sequence[Any]], text_columns: int = 1) -> str:
    """Format rows as a table. The first `text_columns` are aligned left, and the rest right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [str.ljust] * text_columns + [str.rjust] * len(widths)
    lines = (zip(sides, row, widths, strict=False) for row in cells)
    return "\n".join("  ".join(pad(c, width) for pad, c, width in line).rstrip() for line in lines)


def notice(message: str) -> None:
    """Print one line on standard error, above any progress bar."""
    from tqdm import tqdm

    if (printed := _printed.get()) is not None:
        if message in printed:
            return
        printed.add(message)
    tqdm.write(printable(message), file=sys.stderr)


@contextmanager
def without_repeats() -> Iterator[None]:
    """Within the block, print each notice only once.

    The trials of a sweep would otherwise all repeat the same notices about their data.
    """
    token = _printed.set(set())
    try:
        yield
    finally:
        _printed.reset(token)


def progress(items: Iterable[Any] | None = None, **options: Any) -> Any:
    """Return a tqdm bar, which shows only in a terminal or a notebook, and after half a second."""
    from tqdm import tqdm

    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, file=sys.stderr, disable=not interactive, delay=0.5, leave=False, **options)
