"""An SVG document. ElementTree writes it, so text is always escaped."""

from typing import Any
from xml.etree import ElementTree

from cifar_jax.console import printable

INK, MUTED, RULE, PALE = "#1c2430", "#5d6878", "#dde2e9", "#f3f5f8"
BLUE, ORANGE, GREEN, PURPLE, GREY = "#1f63c6", "#d9630f", "#128a6b", "#8a4fc2", "#98a2b1"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, "#cf2f5b", "#b39700", "#2bb3d4", INK)
LETTER = 6.8  # about the width of one, at size 12


class Canvas:
    """A drawing to add shapes to. A keyword such as `font_size` becomes SVG's `font-size`."""

    def __init__(self, width: float, height: float, title: str, font_size: float = 13) -> None:
        self.root = ElementTree.Element(
            "svg",
            _attributes(
                xmlns="http://www.w3.org/2000/svg",
                viewBox=f"0 0 {width:g} {height:g}",
                width=width,
                height=height,
                aria_label=title,
                font_family="system-ui, sans-serif",
                font_size=font_size,
                fill=INK,
            ),
        )
        self.box(0, 0, width, height, "white")  # legible on a dark page too

    def add(self, tag: str, **attributes: Any) -> ElementTree.Element:
        return ElementTree.SubElement(self.root, tag, _attributes(**attributes))

    def box(self, x: float, y: float, width: float, height: float, fill: str, **more: Any) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, fill=fill, **more)

    def line(self, points: Any, stroke: str, **more: Any) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add("polyline", points=path, fill="none", stroke=stroke, **more)

    def text(self, x: float, y: float, text: str, anchor: str = "start", **more: Any) -> None:
        """`y` is the middle of the line."""
        self.add("text", x=x, y=y, dy=".35em", text_anchor=anchor, **more).text = printable(text)

    def markup(self) -> str:
        return ElementTree.tostring(self.root, encoding="unicode")


def _attributes(**given: Any) -> dict[str, str]:
    return {
        name.replace("_", "-"): f"{round(value, 1):g}" if isinstance(value, float) else str(value)
        for name, value in given.items()
    }
