"""A document as one HTML page, with its style, script and pictures inside."""

import base64
import hashlib
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import jinja2

from cifar_jax.console import printable
from cifar_jax.reports.blocks import Document, Matrix
from cifar_jax.reports.pictures import data_uri

TEMPLATES = Path(__file__).with_name("templates")


def to_html(document: Document) -> str:
    """The whole page. It fetches nothing, and all of the document's text is escaped."""
    style, script = ((TEMPLATES / f"report.{kind}").read_text("utf-8") for kind in ("css", "js"))
    # The page's security policy lets this one script run, and nothing be fetched.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _template().render(document=document, style=style, script=script, hash=script_hash)


def framed(page: str) -> str:
    """The page in a frame, so that its style and script cannot touch the notebook that shows it."""
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)  # for links within it
    return (
        f'<iframe srcdoc="{escape(page)}" sandbox="allow-scripts" width="100%" height="720" '
        'style="border: 0"></iframe>'
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "data_uri": data_uri,
        "cell_data": _cell_data,
    }
    return environment.get_template("report.html")


def _cell_data(matrix: Matrix) -> list[Any]:
    """What the script shows for each cell."""
    return [
        [
            key,
            printable(cell.title),
            [[data_uri(p.image), p.title, printable(p.source)] for p in cell.pictures],
        ]
        for key, cell in matrix.cells.items()
    ]
