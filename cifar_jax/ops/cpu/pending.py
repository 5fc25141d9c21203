"""Feature maps whose computation is put off, so that it can be fused with what comes next.

BatchNorm, a residual sum and an activation together are just

    activation(gain · source + offset + other_gain · other)

and a kernel can do that as it loads its input. So those operations only change a `Pending`'s
numbers, and nothing is computed until a convolution, a pool or one of XLA's operations needs it.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array

from cifar_jax.ops.cpu import layer as fused
from cifar_jax.ops.cpu.layer import Operands
from cifar_jax.ops.cpu.plan import IDENTITY, RELU, Convolution, Layer, Machine, Maps, Pool

HALVING = Pool(2, 2)  # the one pool that a convolution can do as it stores its result


@dataclass(eq=False)
class Call:
    """A call of a kernel that may still take on more work at its end, or a map that is there."""

    layer: Layer
    machine: Machine
    operands: Operands
    residual: Array | None = None
    final: Array | None = None
    is_shared: bool = False  # Several operations read its result, so none of them may change it.
    y: Array | None = None
    sums: Array | None = None
    summed_offset: Array | None = None  # that of the first `Pending` to ask for the sums

    @property
    def is_open(self) -> bool:
        """Whether more work can be added at its end."""
        return self.y is None and not self.is_shared and self.layer.pool == Pool()

    def run(self, with_sums: bool = False) -> Array:
        """Return the result. The first call launches the kernel."""
        if self.y is None and self.machine.differentiable:
            self.y, self.sums = fused.apply(self.layer, self.machine, with_sums, self.operands)
        elif self.y is None:
            self.y = fused.infer(self.layer, self.machine, self.operands, self.residual, self.final)
        return self.y


@dataclass(eq=False)
class Pending:
    """An array that is not computed yet. Its last axis is the channels."""

    shape: tuple[int, ...]
    source: Call
    gain: Array | None = None
    offset: Array | None = None
    other: Array | None = None
    other_gain: Array | None = None
    activation: int = IDENTITY

    @classmethod
    def of(cls, array: "Array | Pending", machine: Machine) -> "Pending":
        """Wrap an array. One with fewer than four axes is seen as rows of pixels of one image."""
        if isinstance(array, Pending):
            return array
        *leading, channels = array.shape
        rows = leading if len(leading) == 3 else [1, leading[0], math.prod(leading[1:])]
        maps = array.reshape(*rows, channels)
        layer = Layer(maps.shape[0], Maps(*maps.shape[1:]))
        return cls(array.shape, Call(layer, machine, Operands(maps), y=maps))

    @property
    def maps_shape(self) -> tuple[int, ...]:
        """The four axes in which the kernels see it."""
        layer = self.source.layer
        return (layer.batch, *layer.pool.of(layer.y))

    @property
    def is_affine(self) -> bool:
        """Whether it is just a gain and an offset away from its source."""
        return self.other is None and self.activation == IDENTITY

    def equals(self, other: "Pending") -> bool:
        """Return whether both are made in the same way from the same arrays."""
        return all(a is b for a, b in zip(self._parts(), other._parts(), strict=True))

    def _parts(self) -> tuple[object, ...]:
        return self.source, self.gain, self.offset, self.other, self.other_gain, self.activation

    def value(self) -> Array:
        """Compute it."""
        return self.settled().source.run().reshape(self.shape)

    def settled(self) -> Self:
        """Give the work that was put off to a call, so that it is done just once."""
        coefficients, call = self._coefficients(), self.source
        if coefficients is None:
            return self
        # A gradient would need the convolution's own result, so only inference fuses at this end.
        can_finish = (
            call.layer.convolution and call.final is None and not call.machine.differentiable
        )
        if can_finish and call.is_open:
            layer = call.layer._replace(final_activation=self.activation)
            call = dataclasses.replace(call, layer=layer, residual=self.other, final=coefficients)
        else:
            call = self._loaded_by(None, None)
        vars(self).update(vars(Pending(self.shape, call)))
        return self

    def share(self) -> None:
        """Note that several operations read it."""
        (self if self.is_affine else self.settled()).source.is_shared = True

    def times(self, factor: Array) -> "Pending":
        """Multiply each channel by a number."""
        x = self._before_activation()
        return dataclasses.replace(
            x,
            gain=factor if x.gain is None else x.gain * factor,
            offset=None if x.offset is None else x.offset * factor,
            other_gain=factor if x.other_gain is None else x.other_gain * factor,
        )

    def plus(self, term: Array) -> "Pending":
        """Add a number to each channel."""
        x = self._before_activation()
        return dataclasses.replace(x, offset=term if x.offset is None else x.offset + term)

    def added_to(self, other: "Pending") -> "Pending":
        """Add two maps of one shape, as a residual block does."""
        x, y = (each if each.is_affine else each.settled() for each in (self, other))
        x, y = (y, x) if y.source.is_open else (x, y)
        maps = y.source.run().reshape(x.maps_shape)
        total = dataclasses.replace(x, other=maps, other_gain=y.gain)
        return total if y.offset is None else total.plus(y.offset)

    def activated(self, activation: int) -> "Pending":
        """Apply an activation."""
        return dataclasses.replace(self._before_activation(), activation=activation)

    def convolved(self, convolution: Convolution, kernel: Array, machine: Machine) -> "Pending":
        """Convolve its maps."""
        call = self._loaded_by(convolution, kernel)
        return Pending(
            (call.layer.batch, *call.layer.y), dataclasses.replace(call, machine=machine)
        )

    def pooled(self, pool: Pool) -> "Pending":
        """Apply a max-pool."""
        # An offset and a ReLU keep the order of values, so they can wait until after the pool.
        keeps_order = (
            self.gain is None and self.other is None and self.activation in (IDENTITY, RELU)
        )
        call = (self if keeps_order else self.settled()).source
        if not call.is_open or (call.layer.convolution and pool != HALVING):
            call = Pending(self.shape, call)._loaded_by(None, None)
        layer = call.layer._replace(pool=pool)
        source = dataclasses.replace(call, layer=layer)
        return dataclasses.replace(self, shape=(layer.batch, *pool.of(layer.y)), source=source)

    def channel_sums(self, of_squares: bool) -> Array:
        """Return each channel's sum of its values, or of their squares."""
        # A later offset may be minus the mean, to keep a variance accurate. The sums that are there
        # would undo that, so new ones are taken.
        is_recentred = self.source.y is not None and self.offset is not self.source.summed_offset
        call = (self if self.is_affine and not is_recentred else self.settled()).source
        y, call.summed_offset = call.run(with_sums=True), self.offset
        total, squares = (
            (y.sum((0, 1, 2)), (y * y).sum((0, 1, 2))) if call.sums is None else call.sums
        )
        if self.gain is not None:
            total, squares = self.gain * total, self.gain**2 * squares
        if self.offset is not None:
            shift = math.prod(self.shape[:-1]) * self.offset
            total, squares = total + shift, squares + self.offset * (2 * total + shift)
        return squares if of_squares else total

    def _before_activation(self) -> Self:
        return self if self.activation == IDENTITY else self.settled()

    def _coefficients(self) -> Array | None:
        if self.is_affine and self.gain is None and self.offset is None:
            return None
        row = functools.partial(jnp.full, self.shape[-1], dtype=jnp.float32)
        given = (self.gain, 1), (self.offset, 0), (self.other_gain, 1)
        return jnp.stack([row(default if each is None else each) for each, default in given])

    def _loaded_by(self, convolution: Convolution | None, kernel: Array | None) -> Call:
        """Return a call that does the work that was put off as it loads its input."""
        batch, *maps = self.maps_shape
        layer = Layer(batch, Maps(*maps), self.activation, convolution)
        operands = Operands(self.source.run(), self.other, self._coefficients(), kernel)
        return Call(layer, self.source.machine, operands)
