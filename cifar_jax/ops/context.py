"""What the operations must know about the computation that they are being traced into.

A network is called as `net(x, train)`, so this travels beside the call. Enter `settings` inside
the function that is jitted: JAX's caches know nothing of it.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Settings:
    reference: bool = False  # XLA's own operations on every platform
    training: bool = False
    precision: str = "float32"  # of the products; `auto` is bfloat16 where a layer gains from it
    half_activations: bool = False  # keep feature maps in bfloat16 too; pays on accelerators only
    keep_dtypes: bool = False  # even then, a convolution returns the dtype that it would on a CPU
    axis_name: str | None = None  # the mapped axis that the batch is divided over
    chunked: bool = False  # a device is one CPU core, so work in pieces that fit its cache
    fresh_statistics: bool = False  # BatchNorm replaces its running statistics with this batch's


_CURRENT = ContextVar("settings", default=Settings())  # noqa: B039  (it is frozen)


def current() -> Settings:
    return _CURRENT.get()


@contextmanager
def settings(**changes: Any) -> Iterator[None]:
    token = _CURRENT.set(dataclasses.replace(current(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def by_platform(*operands: jax.Array, cpu: Callable[..., Any], default: Callable[..., Any]) -> Any:
    """Choose when the computation is lowered, so that an export suits each of its platforms."""
    if current().reference:
        return default(*operands)
    return jax.lax.platform_dependent(*operands, cpu=cpu, default=default)


def image_keys(key: jax.Array, count: int) -> jax.Array:
    """A key for each of this device's images, from its place in the whole batch."""
    axis_name = current().axis_name
    first = count * jax.lax.axis_index(axis_name) if axis_name else 0
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jax.numpy.arange(count))
