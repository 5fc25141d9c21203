"""Tell a network's kernels from its other parameters, by what the computation does with them.

A kernel is a parameter that enters a matrix product or a convolution. Its number of axes does not
show that: attention's biases and a table of positions have two or more, and `nn.scan` adds one to
everything. So each parameter is followed through the traced network until it meets the images.
"""

import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core

from cifar_jax.ops.jaxprs import CONVOLUTION, inner_jaxprs

NEVER_KERNELS = re.compile(r"bias$|embed(ding)?s?$")  # even if a layer multiplies by them
STACKED = -1  # marks a parameter's axis from which one layer has been picked
LOST = -2  # marks one that a reshape has cut up

# For a value that is computed from parameters alone, this says where each axis of each parameter
# has ended up among the value's axes.
# None stands for a value that depends on the images.
Origins = dict[str, tuple[int, ...]] | None


@dataclass(frozen=True)
class Kernel:
    """What each axis of a kernel is for."""

    stacked: tuple[int, ...]  # separate matrices, such as the layers of `nn.scan`
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def each_matrix(self, function: Callable[[Array], Array], array: Array) -> Array:
        """Apply `function` to each (inputs, outputs) matrix of an array with the kernel's shape."""
        order = (*self.stacked, *self.inputs, *self.outputs)
        ordered = array.transpose(order)
        columns = math.prod(array.shape[axis] for axis in self.outputs)
        matrices = ordered.reshape(*ordered.shape[: len(self.stacked)], -1, columns)
        for _ in self.stacked:
            function = jax.vmap(function)
        return function(matrices).reshape(ordered.shape).transpose(np.argsort(order).tolist())


Kernels = dict[str, Kernel]  # by `path_name`


def path_name(path: Sequence[Any]) -> str:
    """Return a path from `jax.tree.map_with_path` as text, such as `stem/conv/kernel`."""
    return jax.tree_util.keystr(tuple(path), simple=True, separator="/")


def find_kernels(jaxpr: Any, variables: dict[str, Any]) -> Kernels:
    """Return the kernels among the parameters. `jaxpr` takes the variables, then the images."""
    inputs: list[Origins] = [
        {path_name(path[1:]): tuple(range(leaf.ndim))} if path[0].key == "params" else {}
        for path, leaf in jax.tree.leaves_with_path(variables)
    ]
    found: Kernels = {}
    _follow(jaxpr, [*inputs, None], found)
    for origins in inputs:  # a layer may multiply and sum by hand, and still call it a kernel
        for name, places in (origins or {}).items():
            if name.endswith("kernel") and (kernel := _kernel(places, summed=places[:-1])):
                found.setdefault(name, kernel)
    return {name: kernel for name, kernel in found.items() if not NEVER_KERNELS.search(name)}


def _follow(jaxpr: Any, inputs: Sequence[Origins], found: Kernels) -> list[Origins]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variables: Sequence[Any]) -> list[Origins]:
        return [{} if isinstance(v, core.Literal) else known.get(v, {}) for v in variables]

    for equation in jaxpr.eqns:
        outputs = _through(equation, read(equation.invars), found)
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def _through(equation: Any, inputs: list[Origins], found: Kernels) -> list[Origins]:
    """Return the origins of an operation's outputs, and record any product in `found`."""
    name, bodies = equation.primitive.name, list(inner_jaxprs(equation))
    for body in bodies:  # of a call, a loop or a branch, whose arguments are the last operands
        operands = list(zip(equation.invars, inputs, strict=True))[-len(body.invars) :]
        if len(operands) != len(body.invars):
            continue
        arguments = [
            _moved(origins, [STACKED, *range(inner.aval.ndim)])  # A scan takes one layer at a time.
            if inner.aval.ndim < outer.aval.ndim
            else origins
            for inner, (outer, origins) in zip(body.invars, operands, strict=True)
        ]
        outputs = _follow(body, arguments, found)
        if len(bodies) == 1 and name != "scan" and len(outputs) == len(equation.outvars):
            return outputs
    merged: dict[str, tuple[int, ...]] = {}
    if name in ("dot_general", CONVOLUTION):
        _record_product(equation, inputs, found)
    elif not bodies and name != "gather":  # a gather looks up rows of an embedding
        for variable, origins in zip(equation.invars, inputs, strict=True):
            if origins and (axes := _new_axes(equation, variable.aval.shape)) is not None:
                merged = (_moved(origins, axes) or {}) | merged
    return [None if None in inputs else merged] * len(equation.outvars)


def _moved(origins: Origins, new_axes: Sequence[int]) -> Origins:
    return origins and {
        name: tuple(place if place < 0 else new_axes[place] for place in places)
        for name, places in origins.items()
    }


def _new_axes(equation: Any, shape: tuple[int, ...]) -> Sequence[int] | None:
    """Where each axis of an operand lies in the result; None if the operation sums some away."""
    name, options = equation.primitive.name, equation.params
    result = equation.outvars[0].aval.shape if equation.outvars else ()
    if name == "transpose":
        return np.argsort(options["permutation"]).tolist()
    if name == "broadcast_in_dim":
        return options["broadcast_dimensions"]
    if name in ("squeeze", "unstack"):
        gone = options["dimensions"] if name == "squeeze" else (options["axis"],)
        return [
            STACKED if axis in gone else axis - sum(other < axis for other in gone)
            for axis in range(len(shape))
        ]
    if name == "reshape":
        spans = list(enumerate(_spans(result)))
        return [
            next((axis for axis, (low, high) in spans if low <= start and stop <= high), LOST)
            for start, stop in _spans(shape)
        ]
    return range(len(shape)) if len(shape) == len(result) else None


def _spans(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """For each axis, the product of the sides before it, and of those up to and including it."""
    return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))


def _record_product(equation: Any, inputs: list[Origins], found: Kernels) -> None:
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == CONVOLUTION:
        sides = [(inputs[1], numbers.rhs_spec[1:], ())]
    else:
        sides = list(zip(inputs, *numbers, strict=True))
    for origins, summed, batched in sides:
        for name, places in (origins or {}).items():
            # A product with the images overrules one such as spectral normalisation's own.
            if (None in inputs or name not in found) and (
                kernel := _kernel(places, summed, batched)
            ):
                found[name] = kernel


def _kernel(
    places: tuple[int, ...], summed: Sequence[int], batched: Sequence[int] = ()
) -> Kernel | None:
    """The kernel whose axes lie at these places of a product's operand; None for a mere vector."""
    stacked = tuple(axis for axis, place in enumerate(places) if place in (STACKED, *batched))
    others = tuple(axis for axis in range(len(places)) if axis not in stacked)
    inputs = tuple(axis for axis in others if places[axis] in summed)
    outputs = tuple(axis for axis in others if axis not in inputs)
    if LOST in places:
        inputs, outputs = others[:-1], others[-1:]  # Flax's convention
    return Kernel(stacked, inputs, outputs) if inputs and outputs else None
