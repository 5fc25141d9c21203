"""Print docs/api.md, the reference of the Python API. `make docs` runs this script.

Signatures are read from the source code, so their types appear as they were written, and are the
same under every version of Python. Docstrings are plain paragraphs or in Google's style.
"""

import ast
import functools
import inspect
import re
import sys
import textwrap
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from docstring_parser import google

import cifar_jax
import cifar_jax.models

INTRODUCTION = """\
# Python API

This page lists every public function and class. [Commands](commands.md#python) shows them in use.
`make docs` writes the page from the docstrings."""
LINE_LENGTH = 96

# A section is a list of named items, or else free text.
LIST_SECTIONS = ("Args", "Attributes", "Raises")
TEXT_SECTIONS = ("Returns", "Yields", "Example", "Examples", "Note", "Notes")
PARSER = google.GoogleParser(
    [google.Section(title, title, google.SectionType.MULTIPLE) for title in LIST_SECTIONS]
    + [google.Section(title, title, google.SectionType.SINGULAR) for title in TEXT_SECTIONS]
)


@dataclass(frozen=True)
class Entry:
    """A public function, class, method or property, and the name that the page gives it."""

    name: str
    value: Any
    is_member: bool = False

    @property
    def definition(self) -> ast.FunctionDef | ast.ClassDef:
        return definition_of(self.value)

    @property
    def docstring(self) -> str:
        """The docstring in the source. `__doc__` would be made up for a dataclass without one."""
        return ast.get_docstring(self.definition) or ""


def chapters() -> dict[str, list[Entry]]:
    """Return everything that is public, by the title of its chapter."""
    top_level = exported(cifar_jax)
    model = returned_class(cifar_jax.load)
    comparison = returned_class(cifar_jax.compare)
    methods = [name for name in vars(model) if not name.startswith("_")]
    return {
        "Functions": [entry for entry in top_level if not inspect.isclass(entry.value)],
        "The loaded model": [
            *class_entries(model, *methods),
            *class_entries(returned_class(model.predict)),
        ],
        "Results": [
            *class_entries(returned_class(cifar_jax.train)),
            *class_entries(comparison, "save", "as_json"),
            *class_entries(returned_class(cifar_jax.export)),
        ],
        "Classes and errors": [entry for entry in top_level if inspect.isclass(entry.value)],
        "Networks and layers": exported(cifar_jax.models),
    }


def exported(module: Any) -> list[Entry]:
    return [Entry(f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__]


def returned_class(function: Any) -> type:
    """Return `X`, for a function that is declared to return `X`, `list[X]` or `X | None`."""
    annotation = typing.get_type_hints(function)["return"]
    return next(iter(typing.get_args(annotation)), annotation)


def class_entries(cls: type, *members: str) -> list[Entry]:
    return [
        Entry(cls.__name__, cls),
        *(Entry(f"{cls.__name__}.{name}", getattr(cls, name), is_member=True) for name in members),
    ]


def definition_of(value: Any) -> ast.FunctionDef | ast.ClassDef:
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, functools.cached_property):
        value = value.func
    node = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    return node


def signature(entry: Entry) -> str:
    """Return a function's signature, or a class's fields and the signature of its `__call__`."""
    node = entry.definition
    if isinstance(entry.value, property | functools.cached_property):
        return f"{node.name}: {ast.unparse(node.returns)}"
    if isinstance(node, ast.FunctionDef):
        return function_signature(node)
    fields, calls = {}, []
    for cls in reversed(entry.value.__mro__):
        if not cls.__module__.startswith("cifar_jax"):
            continue
        for member in definition_of(cls).body:
            if isinstance(member, ast.AnnAssign) and "ClassVar" not in ast.unparse(member):
                fields[ast.unparse(member.target)] = ast.unparse(member)
            elif isinstance(member, ast.FunctionDef) and member.name == "__call__":
                calls = [function_signature(member)]
    public_fields = [text for name, text in fields.items() if not name.startswith("_")]
    return "\n".join([wrapped(node.name, public_fields), *calls] if public_fields else calls)


def function_signature(node: ast.FunctionDef) -> str:
    arguments = node.args
    keyword_only = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parts = [parameter(*pair) for pair in zip(positional, defaults, strict=True)]
    if arguments.vararg or arguments.kwonlyargs:
        parts.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parts += [parameter(*pair) for pair in keyword_only]
    if arguments.kwarg:
        parts.append("**" + ast.unparse(arguments.kwarg))
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    return wrapped(node.name, [part for part in parts if part != "self"], returns)


def parameter(argument: ast.arg, default: ast.expr | None) -> str:
    return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")


def wrapped(name: str, parameters: list[str], returns: str = "") -> str:
    """Return `name(parameters)` on one line if it fits, or else with a line for each parameter."""
    line = f"{name}({', '.join(parameters)}){returns}"
    if len(line) <= LINE_LENGTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){returns}"])


def docstring_as_markdown(docstring: str) -> str:
    return "\n\n".join(block for block in docstring_blocks(docstring) if block)


def docstring_blocks(docstring: str) -> Iterator[str]:
    # The parser drops a paragraph that follows a section, so it is given one section at a time:
    # a title with its indented lines.
    titles = "|".join(LIST_SECTIONS + TEXT_SECTIONS)
    parts = re.split(rf"^((?:{titles}):\n(?:(?: .*)?\n)+)", docstring + "\n", flags=re.MULTILINE)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            yield with_fenced_examples(part)
            continue
        title = part.partition(":")[0]
        items = PARSER.parse("\n\n".join(["Summary.", part])).meta
        yield f"**{title}**"
        if title in LIST_SECTIONS:
            yield "\n".join(
                f"- `{item.args[1]}`: {' '.join(item.description.split())}" for item in items
            )
        else:
            yield with_fenced_examples(items[0].description)


def with_fenced_examples(text: str) -> str:
    """Put each paragraph that starts with `>>>` in a code block."""
    example = re.compile(r"^ *>>> .*(?:\n.+)*", re.MULTILINE)
    return example.sub(lambda found: f"```pycon\n{textwrap.dedent(found[0])}\n```", text).strip()


def page() -> str:
    """Return the text of docs/api.md."""
    blocks = [INTRODUCTION]
    for title, entries in chapters().items():
        blocks.append(f"## {title}")
        for entry in entries:
            blocks.append(f"{'####' if entry.is_member else '###'} `{entry.name}`")
            if code := signature(entry):
                blocks.append(f"```text\n{code}\n```")
            blocks.append(docstring_as_markdown(entry.docstring))
    return "\n\n".join(block for block in blocks if block) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode("utf-8"))
