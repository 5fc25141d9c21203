"""docs/api.md is current, and the docstrings that it is made from are there and true."""

import doctest
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from sklearn.datasets import load_digits

import cifar_jax

DOCS = Path(__file__).parents[2] / "docs"
reference = SimpleNamespace(**runpy.run_path(str(DOCS / "reference.py")))
ENTRIES = [entry for entries in reference.chapters().values() for entry in entries]
DOCSTRINGS = {"cifar_jax": cifar_jax.__doc__} | {entry.name: entry.docstring for entry in ENTRIES}


def test_the_page_is_current():
    assert (DOCS / "api.md").read_text("utf-8") == reference.page(), "run `make docs`"


def test_every_public_name_has_a_docstring():
    assert [name for name, docstring in DOCSTRINGS.items() if not docstring] == []


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory):
    """The folder of a reader who has followed docs/commands.md: `runs/digits` and `seven.png`."""
    folder = tmp_path_factory.mktemp("examples")
    pixels = load_digits().images[7] * 255 / 16
    Image.fromarray(pixels.astype("uint8")).save(folder / "seven.png")
    cifar_jax.train(cifar_jax.get_config("quickstart"), folder / "runs/digits")
    return folder


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_the_examples_give_what_they_show(name, example_folder, monkeypatch):
    monkeypatch.chdir(example_folder)
    names = {"cifar_jax": cifar_jax}
    examples = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures = []
    assert runner.run(examples, out=failures.append).failed == 0, "".join(failures)


def documented(x: int, scale: float = 2.0, *, exact: bool = False, **rest: str) -> float:
    """Scale a number.

    A second paragraph: it stays as it is.

    Args:
        x: The number, on
            two lines.
        **rest: Ignored.

    Returns:
        The product: a float.

    Raises:
        InputError: If `x` is negative.

    A paragraph between sections.

    Example:
        >>> for x in (1, 2):
        ...     print(documented(x))
        2.0
        4.0
    """
    return x * scale


def test_a_signature_is_shown_as_it_was_written():
    assert reference.signature(reference.Entry("documented", documented)) == (
        "documented(x: int, scale: float = 2.0, *, exact: bool = False, **rest: str) -> float"
    )


def test_every_part_of_a_docstring_becomes_markdown():
    docstring = reference.Entry("documented", documented).docstring
    assert reference.docstring_as_markdown(docstring).split("\n\n") == [
        "Scale a number.",
        "A second paragraph: it stays as it is.",
        "**Args**",
        "- `x`: The number, on two lines.\n- `**rest`: Ignored.",
        "**Returns**",
        "The product: a float.",
        "**Raises**",
        "- `InputError`: If `x` is negative.",
        "A paragraph between sections.",
        "**Example**",
        "```pycon\n>>> for x in (1, 2):\n...     print(documented(x))\n2.0\n4.0\n```",
    ]
