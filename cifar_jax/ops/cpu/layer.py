"""One fused layer as a JAX function with a gradient.

It has no special case for BatchNorm. That needs each channel's sums of y and y², which are results
of one layer, and it amounts to a gain and an offset, which are arguments of the next. JAX
differentiates the few small operations between the two.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Float

from cifar_jax.ops.cpu.bridge import launch
from cifar_jax.ops.cpu.plan import CONVOLVE, PACK, Layer, Machine, make_plan

Maps = Float[Array, "batch height width channels"]
Coefficients = Float[Array, "3 channels"]  # a gain, an offset, and the other map's gain
Results = tuple[Maps, Float[Array, "2 channels"] | None]


class Operands(NamedTuple):
    """A layer's arrays. `Buffers` says what each is for."""

    x: Maps
    other: Maps | None = None
    coefficients: Coefficients | None = None
    kernel: Array | None = None


def infer(
    layer: Layer, machine: Machine, operands: Operands, residual: Maps | None, final: Array | None
) -> Maps:
    """Return the layer's result, with no gradient.

    The weights are packed by a call of their own, which can be made once for many batches.
    """
    plan = make_plan(layer, machine)
    arguments = operands._asdict() | {"residual": residual, "final": final}
    if plan.job == CONVOLVE:
        packing = plan._replace(job=PACK, parts=1)
        kernel = {"kernel": arguments.pop("kernel")}
        arguments["weights"] = launch(packing, machine.tile, kernel, ["weights"])["weights"]
    return launch(plan, machine.tile, arguments, ["y"])["y"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def apply(layer: Layer, machine: Machine, with_sums: bool, operands: Operands) -> Results:
    """Return the layer's result and, if asked, each channel's sums of it and of its square."""
    return _run(layer, machine, with_sums, operands)[0]


def _run(
    layer: Layer, machine: Machine, with_sums: bool, operands: Operands
) -> tuple[Results, Array | None]:
    wanted = ["y"] + ["sums"] * with_sums + ["winners"] * (layer.pool.window > 1)
    results = launch(make_plan(layer, machine), machine.tile, operands._asdict(), wanted)
    return (results["y"], _total(results.get("sums"))), results.get("winners")


@jax.tree_util.register_static
class Wanted(frozenset[str]):
    """The names of the operands that need a gradient."""


def _forward(layer: Layer, machine: Machine, with_sums: bool, primals: Any) -> tuple[Results, Any]:
    wanted = Wanted(name for name, p in primals._asdict().items() if p is not None and p.perturbed)
    operands = custom_vjp_primal_tree_values(primals)
    (y, sums), winners = _run(layer, machine, with_sums, operands)
    return (y, sums), (operands, y if with_sums else None, winners, wanted)


def _backward(
    layer: Layer, machine: Machine, with_sums: bool, saved: Any, cotangents: Any
) -> tuple[Operands]:
    operands, y, winners, wanted = saved
    dy, d_sums = (
        jnp.zeros(c.shape, c.dtype) if isinstance(c, SymbolicZero) else c for c in cotangents
    )
    if d_sums is not None:
        d_sums = jnp.stack([jnp.ones_like(d_sums[0]), d_sums[0], 2 * d_sums[1]])
    arguments = operands._asdict() | {"dy": dy, "y": y, "d_sums": d_sums, "winners": winners}
    names = ["d_kernel"] * ("kernel" in wanted)
    # A first layer needs only its kernel's gradient, and its few channels are cheaper to spread.
    backward = bool(wanted - {"kernel"})
    if backward:
        names += ["dx"] + ["d_other"] * (operands.other is not None)
        names += ["d_coefficients"] * (operands.coefficients is not None)
    else:
        arguments["kernel"] = None
    plan = make_plan(layer, machine, backward, kernel_gradient="kernel" in wanted)
    results = launch(plan, machine.tile, arguments, names)
    totals = (_total(results.get(name)) for name in ("d_coefficients", "d_kernel"))
    return (Operands(results.get("dx"), results.get("d_other"), *totals),)  # type: ignore[arg-type]


apply.defvjp(_forward, _backward, symbolic_zeros=True)


def _total(parts: Array | None) -> Array | None:
    """Add up what the parts of the work have each summed."""
    return None if parts is None else parts[0] if len(parts) == 1 else parts.sum(0)
