"""A document as Markdown, with its figures as files beside it."""

import re
from collections.abc import Sequence

from cifar_jax.console import printable
from cifar_jax.reports import blocks
from cifar_jax.reports.pictures import sheet

# Whatever could start emphasis, code, a link, HTML, a table cell, maths, a list or a heading.
MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.|^[-+=]")


def escape(text: str) -> str:
    """The text, with a backslash before whatever Markdown would take for markup."""
    return MARKUP.sub(r"\\\g<0>", printable(text))


def to_markdown(document: blocks.Document, folder: str) -> tuple[str, dict[str, bytes]]:
    """The text, and by name the files that it expects in `folder`."""
    writer = _Writer(folder)
    parts = [f"# {escape(document.title)}", escape(document.subtitle)]
    for section in document.sections:
        parts += [f"## {escape(section.title)}", *map(writer.block, section.blocks)]
    return "\n\n".join(parts) + "\n", writer.files


class _Writer:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.files: dict[str, bytes] = {}

    def block(self, block: blocks.Block) -> str:
        match block:
            case blocks.Text(text):
                return escape(text)
            case blocks.Heading(text):
                return f"### {escape(text)}"
            case blocks.Command(text):
                return "\n".join(f"    {line}" for line in text.splitlines())
            case blocks.Tiles(tiles):
                header, *rows = zip(*tiles, strict=True)
                return _table(header, rows, len(header))
            case blocks.Pairs(pairs):
                return "\n".join(f"- **{escape(name)}.** {escape(text)}" for name, text in pairs)
            case blocks.Note(title, seen, remedy, option):
                typed = f" `{option}`" if option else ""
                return f"> **{escape(title)}.** {escape(seen)} {escape(remedy)}{typed}"
            case blocks.Table(header, rows, words, folded):
                return (f"**{escape(folded)}**\n\n" if folded else "") + _table(header, rows, words)
            case blocks.Figures(figures):
                return "\n\n".join(map(self.figure, figures))
            case blocks.Matrix(figure):
                return self.figure(figure)
            case blocks.Gallery():
                return self.gallery(block)

    def figure(self, figure: blocks.Figure) -> str:
        link = self.link(f"{figure.name}.svg", figure.svg.encode())
        return f"{link}\n\n{escape(figure.caption)}".rstrip()

    def gallery(self, gallery: blocks.Gallery) -> str:
        """Numbered pictures and a key: the sheet's font could not draw every name."""
        numbered = [(str(number), picture) for number, picture in enumerate(gallery.pictures, 1)]
        columns = 8 if gallery.group == 1 else 6
        content = sheet([(picture.image, number) for number, picture in numbered], columns)
        key = [[number, p.title, p.remark, p.source] for number, p in numbered]
        link = self.link(f"{gallery.name}.png", content)
        return f"{link}\n\n{_table(['', 'Picture', 'Remark', 'Id'], key, 4)}"

    def link(self, name: str, content: bytes) -> str:
        self.files[name] = content
        return f"![{name.partition('.')[0]}]({self.folder}/{name})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], words: int) -> str:
    rule = ["---" if column < words else "---:" for column in range(len(header))]
    lines = [map(escape, header), rule, *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
