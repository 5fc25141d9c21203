"""Read and run a jaxpr: the list of simple equations into which JAX traces a function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend import core

CONVOLUTION = "conv_general_dilated"


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    """Yield the bodies of a call, a loop or a branch."""
    for value in equation.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
                yield getattr(item, "jaxpr", item)


def primitives(jaxpr: Any) -> set[str]:
    """Return the names of the operations that `jaxpr` runs, at any depth."""
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return names.union(*(primitives(body) for each in jaxpr.eqns for body in inner_jaxprs(each)))


def variables_in(atoms: Iterable[Any]) -> list[Any]:
    """Leave out the literal numbers among an equation's inputs."""
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def bind(equation: Any, inputs: Sequence[Any]) -> list[Array]:
    """Run one equation on new inputs."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


class Staged:
    """A function of weights and images, cut in two so that the weights' share is done only once.

    `finish(prepare(weights), images)` is `function(weights, images)`, which returns one array.
    """

    def __init__(self, function: Callable[[Any, Array], Array], weights: Any, images: Any) -> None:
        """Only the shapes and dtypes of `weights` and `images` matter."""
        self._traced = jax.make_jaxpr(function)(weights, images)
        jaxpr = self._traced.jaxpr
        self._early: list[Any] = []
        self._late: list[Any] = []
        late_values = {jaxpr.invars[-1]}
        for equation in jaxpr.eqns:
            is_late = equation.effects or late_values.intersection(variables_in(equation.invars))
            (self._late if is_late else self._early).append(equation)
            late_values.update(equation.outvars if is_late else ())
        read = variables_in([v for each in self._late for v in each.invars] + [*jaxpr.outvars])
        self._handed_on = [v for v in dict.fromkeys(read) if v not in late_values]

    def prepare(self, weights: Any) -> list[Array]:
        """Compute all that does not depend on the images."""
        jaxpr = self._traced.jaxpr
        known = [*self._traced.consts, *jax.tree.leaves(weights)]
        return _evaluate(
            self._early, [*jaxpr.constvars, *jaxpr.invars[:-1]], known, self._handed_on
        )

    def finish(self, prepared: Sequence[Array], images: Array) -> Array:
        """Compute the rest."""
        jaxpr = self._traced.jaxpr
        inputs = [*self._handed_on, jaxpr.invars[-1]]
        return _evaluate(self._late, inputs, [*prepared, images], jaxpr.outvars)[0]


def _evaluate(
    equations: Sequence[Any], inputs: Sequence[Any], known: Sequence[Any], outputs: Sequence[Any]
) -> list[Array]:
    values = dict(zip(inputs, known, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in equations:
        values.update(zip(equation.outvars, bind(equation, read(equation.invars)), strict=True))
    return read(outputs)
