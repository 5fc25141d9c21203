"""Finished executables by name, for a quick start.

JAX's own cache finds an entry only after the function has been traced and lowered, and for a single
prediction that takes longer than everything else.
"""

import contextlib
import hashlib
import importlib.util
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from cifar_jax.devices import hardware
from cifar_jax.devices.compiling import adding_nothing_to_cache, compiled
from cifar_jax.devices.placement import Placement
from cifar_jax.files import cache_dir, write_bytes

MOST_ENTRIES = 200


def remembered(
    name: object, function: Callable[..., Any], arguments: Sequence[Any], placement: Placement
) -> Callable[..., Any]:
    """`function`, compiled now or earlier. The `repr` of `name` must say all that it depends on.

    Entries are this user's own compiled code. None ever comes from a model or a run folder.
    """
    devices = list(placement.mesh.devices.flat)
    key = repr(
        (name, [str(device) for device in devices], placement.single_cores, _circumstances())
    )
    path = cache_dir() / "executables" / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(Exception):  # absent or damaged
        code, inputs, outputs = pickle.loads(path.read_bytes())
        return serialize_executable.deserialize_and_load(
            code, inputs, outputs, devices[0].client, devices
        )

    # What comes out of JAX's cache serialises without its code. Under this name, nothing is there.
    def never_in_jaxs_cache(*arguments: Any) -> Any:
        return function(*arguments)

    with adding_nothing_to_cache():
        executable: Any = compiled(never_in_jaxs_cache, arguments, placement)
    with contextlib.suppress(Exception):  # the cache is only a convenience
        write_bytes(path, pickle.dumps(serialize_executable.serialize(executable)))
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MOST_ENTRIES]:
            old.unlink()
    return executable


def _circumstances() -> list[Any]:
    """The hardware, the settings and the code that shape an executable."""
    files = list(Path(__file__).parents[1].rglob("*.py"))  # all of ours, so that none is forgotten
    specs = map(importlib.util.find_spec, ("jax", "jaxlib", "flax"))
    files += [Path(spec.origin) for spec in specs if spec and spec.origin]
    stamps = sorted((str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    settings = os.environ.get("XLA_FLAGS"), jax.config.values["jax_enable_x64"]
    return [hardware.device_kind(), hardware.cpu_features(), hardware.cores(), settings, stamps]
