"""Compile functions ahead of time, and keep the results on disk.

There are two caches. `compiled` uses JAX's own, which finds an entry only after the function has
been traced and lowered. That and importing Flax are a third of the time that `predict` takes for
one picture, so `cached_executable` finds an entry by a name instead.
"""

import contextlib
import functools
import hashlib
import importlib.util
import math
import os
import pickle
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache

from cifar_jax.devices import hardware
from cifar_jax.devices.hardware import Placement
from cifar_jax.devices.memory import return_unused_memory
from cifar_jax.files import cache_dir, write_bytes

CACHE_BYTES = 2 << 30  # the limit of JAX's cache
MOST_EXECUTABLES = 200  # the limit of ours
FOLDER, THRESHOLD = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


def compiled(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    placement: Placement | None = None,
    donate: tuple[int, ...] = (),
    once: bool = False,
) -> Callable[..., Any]:
    """Return `function` compiled for arguments with these shapes, dtypes and devices.

    The result may overwrite the arguments whose positions are in `donate`. Set `once` for a
    function that runs a single time: a CPU then skips the optimisations, which would take longer
    than the call.
    """
    _use_cache()
    options: dict[str, Any] = {}
    # Handing part of an operation to another thread pays only if it is large, and a core is free.
    if placement and (placement.single_cores or placement.is_light):
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if once and not hardware.on_accelerator():
        options["xla_backend_optimization_level"] = 0
    lowered = jax.jit(function, donate_argnums=donate, compiler_options=options).lower(*arguments)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        executable = lowered.compile()
    for warning in caught:
        _delete_if_damaged(str(warning.message))
    return_unused_memory()
    return executable


@contextlib.contextmanager
def jax_option(name: str, value: object) -> Iterator[None]:
    """Set one of JAX's config options within the block."""
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def _use_cache() -> None:
    """Turn on JAX's compilation cache, unless the program has chosen a cache of its own."""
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


def _delete_if_damaged(warning: str) -> None:
    """Delete a cache entry that JAX could not read. JAX itself would never replace it."""
    if found := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", warning):
        for entry in Path(jax.config.values[FOLDER]).glob(f"{found[1]}-*"):
            entry.unlink(missing_ok=True)


def cached_executable(
    name: object, function: Callable[..., Any], arguments: Sequence[Any], placement: Placement
) -> Callable[..., Any]:
    """Return `function` compiled, without even tracing it if an earlier process stored it.

    The `repr` of `name` must identify the function and its arguments' shapes. Entries are pickles,
    which is safe since they come only from this user's cache, and never from a model or a run.
    """
    devices = list(placement.mesh.devices.flat)
    key = repr((name, [str(device) for device in devices], placement.single_cores, _environment()))
    path = cache_dir() / "executables" / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(Exception):  # The entry may be absent or damaged.
        code, inputs, outputs = pickle.loads(path.read_bytes())
        return serialize_executable.deserialize_and_load(
            code, inputs, outputs, devices[0].client, devices
        )

    # An executable that came from JAX's cache is serialised without its machine code. A function's
    # name is part of JAX's key, and nothing is ever stored under this one, so it is compiled anew.
    def never_in_jaxs_cache(*arguments: Any) -> Any:
        return function(*arguments)

    _use_cache()
    with jax_option(THRESHOLD, math.inf):  # Nothing is added to JAX's cache.
        executable: Any = compiled(never_in_jaxs_cache, arguments, placement)
    with contextlib.suppress(Exception):  # A cache that cannot be written is no error.
        write_bytes(path, pickle.dumps(serialize_executable.serialize(executable)))
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MOST_EXECUTABLES]:
            old.unlink()
    return executable


def _environment() -> list[Any]:
    """Return the hardware, the settings and the code that an executable depends on."""
    settings = os.environ.get("XLA_FLAGS"), jax.config.values["jax_enable_x64"]
    return [hardware.device_kind(), hardware.cpu_features(), hardware.cores(), settings, _stamps()]


@functools.cache
def _stamps() -> list[tuple[str, int, int]]:
    files = list(Path(__file__).parents[1].rglob("*.py"))  # all of ours, so that none is forgotten
    specs = map(importlib.util.find_spec, ("jax", "jaxlib", "flax"))
    files += [Path(spec.origin) for spec in specs if spec and spec.origin]
    return sorted((str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in files)
