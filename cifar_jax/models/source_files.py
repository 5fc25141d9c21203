"""The files that a user's network is made of, laid out so that a copy of them can be imported."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from cifar_jax.models.user_code import OUR_STACK, USER_FILE, UserCode, is_users


@dataclass(frozen=True)
class SourceFiles:
    files: dict[str, bytes]  # the user's own, by relative path, such as `nets/blocks.py`
    defining: list[bytes]  # those that define a Flax module of the network, installed ones too
    missing: list[str]  # in words, what the network needs beside `files`


def find_source_files(classes: Iterable[type], code: UserCode | None) -> SourceFiles:
    """Follow the imports from the files that define `classes`.

    `code` is what we imported for the network; it is None where the user gave the class itself.
    """
    modules = sys.modules | (code.modules if code else {})
    loaded = code.sources if code else {}

    def text(name: str) -> bytes | None:
        file = getattr(modules.get(name), "__file__", None) or ""
        if name not in loaded and not (file.endswith(".py") and Path(file).is_file()):
            return None
        content = loaded[name] if name in loaded else Path(file).read_bytes()
        return content.replace(b"\r\n", b"\n")

    theirs = {c for c in classes if c.__module__.partition(".")[0] not in ("flax", "cifar_jax")}
    homes = {name: text(name) for name in {c.__module__ for c in theirs} - {"__main__"}}
    missing = {
        f"the class {c.__name__}, which a notebook or the running script defines"
        for c in theirs
        if not homes.get(c.__module__)
    }
    files, seen, waiting = {}, set(), [*homes, *loaded]
    while waiting:
        name = waiting.pop()
        package = name if name.startswith(USER_FILE) else name.partition(".")[0]
        if name in seen or name not in modules or package in (*OUR_STACK, *sys.stdlib_module_names):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])  # its package's `__init__.py` runs first
        if package == "__main__":
            missing.add("what it imports from the notebook or the running script")
        elif not is_users(getattr(modules.get(package), "__spec__", None)):
            missing.add(f"the package {package}, which is installed here")
        elif (content := text(name)) is not None:
            files[_relative_path(name, modules[name])] = content
            waiting += _imported_names(content, modules[name])
        elif file := getattr(modules[name], "__file__", None):
            missing.add(Path(file).name)
    return SourceFiles(files, [text for text in homes.values() if text], sorted(missing))


def _relative_path(name: str, module: ModuleType) -> str:
    if name.startswith(USER_FILE):
        return f"{name.removeprefix(USER_FILE)}.py"
    return name.replace(".", "/") + ("/__init__.py" if hasattr(module, "__path__") else ".py")


def _imported_names(source: bytes, module: ModuleType) -> Iterator[str]:
    """Every name in an import statement that could be a module's."""
    with suppress(SyntaxError, ImportError):  # the file was broken after Python imported it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
