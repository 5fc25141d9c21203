"""Call the CPU's kernels without XLA, on buffers that show any access beyond their ends."""

import ctypes
import mmap

import jax.numpy as jnp
import numpy as np

from cifar_jax.ops.cpu import bridge
from cifar_jax.ops.cpu.buffers import buffer_shapes
from cifar_jax.ops.cpu.machine_code import ENTRY_POINT

GUARD = 0xFF  # As floats these bytes are NaN, which spoils any result that reads them.


def guarded(shape, dtype):
    """An array with guard bytes before it, and after it a page that cannot even be read."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    end = (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    memory[:] = GUARD
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0
    )
    return memory[end - size : end].view(dtype).reshape(shape), memory[: end - size]


def call_handler(tile, attribute, arguments, results, list_size=40, api=0):
    """Lay out a call frame as XLA does, and return what the handler makes of it."""
    alive = []

    def struct(*words):
        alive.append(np.array(words, np.int64))
        return alive[-1].ctypes.data

    def buffers(arrays):
        items = [
            struct(48, 0, bridge.XLA_DTYPES[a.dtype.name], a.ctypes.data, a.ndim, struct(*a.shape))
            for a in arrays
        ]
        return list_size, 0, len(arrays), 0, struct(*items)

    attributes = 48, 0, 1, 0, 0, struct(struct(5, attribute.size, attribute.ctypes.data))
    frame = struct(176, 0, api, 0, 3, *buffers(arguments), *buffers(results), *attributes, 0)
    address = bridge.register(tile).get_function_address(ENTRY_POINT)
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(frame)


def launch(plan, tile, arguments, results):
    """In the place of `bridge.launch`, outside `jax.jit`. One thread does all the pieces."""
    plan = plan._replace(threads=1)
    given = {name: array for name, array in arguments.items() if array is not None}
    names, shapes = [*given, *results, "scratch", "team"], buffer_shapes(plan, tile)
    attribute = bridge.encoded(plan, tile, names)
    arrays, guards = zip(*(guarded(*shapes[name]) for name in names), strict=True)
    for array, content in zip(arrays, given.values(), strict=False):
        array[...] = content
    assert call_handler(tile, attribute, arrays[: len(given)], arrays[len(given) :]) == 0
    assert all((guard == GUARD).all() for guard in guards)
    for array, content in zip(arrays, given.values(), strict=False):
        np.testing.assert_array_equal(array, content)
    return dict(zip(results, map(jnp.array, arrays[len(given) : -2]), strict=True))
