"""Get the kernels' machine code for this CPU: from the cache, or from a process that compiles it.

Importing Numba takes longer than a whole `predict`, and compiling takes seconds. So that is done
once, by another process, while this one loads its data and traces its network.
"""

import contextlib
import functools
import hashlib
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jaxlib.version

from cifar_jax.errors import CifarJaxError
from cifar_jax.files import cache_dir, write_bytes
from cifar_jax.ops.cpu.plan import Tile

ENTRY_POINT = "cifar_jax_kernels"
DIGEST_BYTES = 32  # A cached file starts with the hash of the rest, so that damage is noticed.


@functools.cache
def this_cpu() -> tuple[str, str, str]:
    """Return LLVM's names for this system, its CPU and that CPU's instruction sets."""
    import llvmlite.binding as llvm

    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


def best_tile() -> Tile:
    """Return the tile for this CPU. With NEON, a vector of 8 takes two of its 32 registers."""
    features = this_cpu()[2].split(",")
    return Tile(16, "+avx512bf16" in features) if "+avx512f" in features else Tile(8)


def target_machine(triple: str, cpu: str, features: str) -> Any:
    """Return LLVM's code generator for a CPU."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True)


def compile_kernels(tile: Tile, cpu: tuple[str, str, str]) -> bytes:
    """Return the object file of the kernels. Raises CifarJaxError if they do not compile."""
    environment = os.environ | {
        "CIFAR_JAX_TILE": f"{tile.width} {tile.dot_products:d}",
        "NUMBA_OPT": "0",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    command = [sys.executable, "-P", "-m", "cifar_jax.ops.cpu.kernels", *cpu]
    # In a session of its own, it is spared the Ctrl-C that asks a training to save and stop.
    done = subprocess.run(command, capture_output=True, env=environment, start_new_session=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise CifarJaxError(f"Numba cannot compile the CPU's kernels: {reason}")
    return done.stdout


@functools.cache
def request(tile: Tile) -> Future[bytes]:
    """Start to get the object file, in a thread that does not hold up a command which fails."""
    future, cpu = Future[bytes](), this_cpu()

    def get() -> None:
        try:
            future.set_result(_cached_or_compiled(tile, cpu))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=get, daemon=True).start()
    return future


def _cached_or_compiled(tile: Tile, cpu: tuple[str, str, str]) -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    key = repr((tile, cpu, jaxlib.version.__version__, [file.read_bytes() for file in sources]))
    path = cache_dir() / "kernels" / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[DIGEST_BYTES:]).digest() == content[:DIGEST_BYTES]:
            return content[DIGEST_BYTES:]
    code = compile_kernels(tile, cpu)
    with contextlib.suppress(CifarJaxError):  # A cache that cannot be written is no error.
        write_bytes(path, hashlib.sha256(code).digest() + code)
    return code
