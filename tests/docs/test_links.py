"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("results/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives the headings: lower case, with dashes and no punctuation."""
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, each in enumerate(parsed) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    links = [link for token in inline if (link := token.attrGet("href") or token.attrGet("src"))]
    return [link for link in links if not leads_somewhere(link, page)]


def leads_somewhere(link, page):
    url = urlsplit(link)
    if url.scheme:
        return True  # Tests do not reach the network.
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_missing_files_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `model/` folder\n\n[a](#the-model-folder) [b](page.md#gone) ![c](gone.png)\n\n"
        "| Table |\n| --- |\n| [d](gone.md) |\n\n```\n# gone\n[code](no-link.md)\n```\n"
    )
    assert broken_links(page) == ["page.md#gone", "gone.png", "gone.md"]
