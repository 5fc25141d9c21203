"""Call the kernels from a jitted function, through XLA's foreign function interface."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from cifar_jax.devices import hardware
from cifar_jax.devices.hardware import Placement
from cifar_jax.ops.cpu import machine_code
from cifar_jax.ops.cpu.buffers import ENTRY_WORDS, Buffers, buffer_shapes
from cifar_jax.ops.cpu.machine_code import ENTRY_POINT
from cifar_jax.ops.cpu.plan import Machine, Plan, Tile

XLA_DTYPES = {"float32": 11, "uint8": 6}


def machine_for(placement: Placement, precision: str = "float32") -> Machine | None:
    """Return what the kernels must know of these devices, or None if they are accelerators."""
    if hardware.on_accelerator():
        return None
    return Machine(machine_code.best_tile(), placement.threads, precision)


def start_compiling() -> None:
    """Have the kernels compiled in the background, if this machine needs them and has none yet."""
    if not hardware.on_accelerator():
        machine_code.request(machine_code.best_tile())


def target_name(tile: Tile) -> str:
    """Return the name under which XLA knows the kernels."""
    return f"{ENTRY_POINT}_{tile.width}_{tile.dot_products:d}"


@functools.cache
def register(tile: Tile) -> Any:
    """Load the kernels and tell XLA of them, as must be done before a program with one compiles.

    The result owns the machine code, which this function's cache keeps alive.
    """
    import llvmlite.binding as llvm

    machine = machine_code.target_machine(*machine_code.this_cpu())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code.request(tile).result()))
    engine.finalize_object()
    handler = ctypes.CFUNCTYPE(None)(engine.get_function_address(ENTRY_POINT))
    jax.ffi.register_ffi_target(target_name(tile), jax.ffi.pycapsule(handler), platform="cpu")
    return engine


def launch(
    plan: Plan, tile: Tile, arguments: dict[str, Array | None], results: Sequence[str]
) -> dict[str, Array]:
    """Run a plan on arrays, and return its results. Both are named as in `Buffers`.

    The kernel is told which shapes the plan needs, and refuses to run on any others.
    """
    register(tile)
    given = {name: array for name, array in arguments.items() if array is not None}
    results, shapes = [*results, "scratch", "team"], buffer_shapes(plan, tile)
    call = jax.ffi.ffi_call(
        target_name(tile),
        [jax.ShapeDtypeStruct(*shapes[name]) for name in results],
        vmap_method="sequential",
    )
    arrays = call(*given.values(), plan=encoded(plan, tile, [*given, *results]))
    return dict(zip(results, arrays, strict=True))


def encoded(plan: Plan, tile: Tile, names: Sequence[str]) -> np.ndarray:
    """Return the plan as the kernel reads it, followed by an entry for each of these buffers."""
    words, shapes = jax.tree.leaves(plan), buffer_shapes(plan, tile)
    for name in names:
        shape, dtype = shapes[name]
        entry = [Buffers._fields.index(name), XLA_DTYPES[dtype], len(shape), *shape]
        words += entry + [0] * (ENTRY_WORDS - len(entry))
    return np.array(words, np.int64)
