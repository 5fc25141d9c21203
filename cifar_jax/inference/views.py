"""Test-time views. The same code serves NumPy batches and JAX's tracers."""

from collections.abc import Callable
from typing import Any, NamedTuple


class View(NamedTuple):
    weight: float
    mirrored: bool = False
    shift: int = 0  # down and to the right, with reflection


VIEWS = {
    "plain": (View(1.0),),
    "flip": (View(1 / 2), View(1 / 2, True)),
    "six": tuple(
        View(weight, mirrored, shift)
        for weight, shift in ((1 / 4, 0), (1 / 8, -1), (1 / 8, 1))
        for mirrored in (False, True)
    ),
}


def mean_over_views(logits: Callable[[Any], Any], pixels: Any, views: str) -> tuple[Any, Any]:
    """The weighted mean of the views' logits, and those of the plain view alone."""
    each = [logits(_viewed(pixels, view)) for view in VIEWS[views]]
    return sum(view.weight * one for view, one in zip(VIEWS[views], each, strict=True)), each[0]


def _viewed(pixels: Any, view: View) -> Any:
    if view.shift:
        _, height, width, _ = pixels.shape
        padded = pixels.__array_namespace__().pad(
            pixels, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect"
        )
        start = 1 - view.shift
        pixels = padded[:, start : start + height, start : start + width]
    return pixels[:, :, ::-1] if view.mirrored else pixels
