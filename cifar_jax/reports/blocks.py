"""What a report is built of. Sections return these, and html.py and markdown.py each render them.

Every string is plain text, which the renderers escape: no section has to remember to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Command:
    """Lines to type in a shell."""

    text: str


@dataclass(frozen=True)
class Tiles:
    """Headline figures, each a name, a value and a remark."""

    tiles: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Pairs:
    """Names and their values."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Note:
    """One piece of advice: what was seen, and what to do about it."""

    title: str
    seen: str
    remedy: str
    option: str = ""  # something to type


@dataclass(frozen=True)
class Table:
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1  # how many columns, from the left, hold words and not numbers
    folded: str = ""  # a title to fold a long table under


@dataclass(frozen=True)
class Figure:
    """A drawing with its caption."""

    name: str  # of its file
    svg: str
    caption: str


@dataclass(frozen=True)
class Figures:
    """Side by side, where there is room."""

    figures: Sequence[Figure]


class Picture(NamedTuple):
    """One image of a gallery, with the words beneath it."""

    image: np.ndarray
    title: str
    remark: str = ""
    source: str = ""  # the image's id


@dataclass(frozen=True)
class Gallery:
    """Pictures in a grid."""

    name: str  # of its file
    pictures: Sequence[Picture]
    group: int = 1  # how many pictures belong together on a line


@dataclass(frozen=True)
class Cell:
    """What a cell of a `Matrix` shows when it is clicked."""

    title: str
    pictures: list[Picture] = field(default_factory=list)


@dataclass(frozen=True)
class Matrix:
    """A figure whose cells show their pictures when clicked."""

    figure: Figure
    cells: dict[str, Cell]  # by the `data-cell` attribute in the figure


Block = Text | Heading | Command | Tiles | Pairs | Note | Table | Figures | Gallery | Matrix


class Section(NamedTuple):
    """Blocks under a title."""

    title: str
    blocks: Sequence[Block]


class Document(NamedTuple):
    """A whole page."""

    title: str
    subtitle: str
    sections: Sequence[Section]
