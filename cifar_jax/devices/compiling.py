"""Compile ahead of time, through a cache on disk."""

import contextlib
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from cifar_jax.devices import hardware
from cifar_jax.devices.memory import return_unused_memory
from cifar_jax.devices.placement import Placement
from cifar_jax.files import cache_dir

CACHE_BYTES = 2 << 30
FOLDER, THRESHOLD = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


def compiled(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    placement: Placement | None = None,
    donate: tuple[int, ...] = (),
    once: bool = False,
) -> Callable[..., Any]:
    """`function`, ready for arguments like these. If it runs just `once`, compile it in haste."""
    _use_cache()
    options: dict[str, Any] = {}
    if placement and placement.single_cores:  # every core has work of its own already
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if once and not hardware.on_accelerator():
        options["xla_backend_optimization_level"] = 0
    lowered = jax.jit(function, donate_argnums=donate, compiler_options=options).lower(*arguments)
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        executable = lowered.compile()
    for complaint in complaints:
        _forget_if_damaged(str(complaint.message))
    return_unused_memory()
    return executable


@contextlib.contextmanager
def jax_option(name: str, value: object) -> Iterator[None]:
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def adding_nothing_to_cache() -> contextlib.AbstractContextManager[None]:
    _use_cache()
    return jax_option(THRESHOLD, math.inf)


def _use_cache() -> None:
    """Unless the program has chosen a cache of its own."""
    if jax.config.values[FOLDER] is not None:
        return
    folder = cache_dir() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        jax.config.update(FOLDER, str(folder))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update(THRESHOLD, 0.05)
        compilation_cache.reset_cache()  # JAX decides at its first compile whether there is one


def _forget_if_damaged(warning: str) -> None:
    """JAX never replaces an entry that a kill cut short, and would recompile for ever."""
    if found := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", warning):
        for entry in Path(jax.config.values[FOLDER]).glob(f"{found[1]}-*"):
            entry.unlink(missing_ok=True)
