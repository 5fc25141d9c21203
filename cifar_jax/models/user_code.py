"""Import a user's network afresh, and find the source files that it is made of.

Python imports a module once for each name. Two networks that each have a `blocks.py` would share
the first one, and an edit would go unnoticed until the process ends. So each network gets its own
table of the user's modules, which is in `sys.modules` only while its code is importing. Libraries
are imported once, as usual.
"""

import ast
import builtins
import functools
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

USER_FILE = "cifar_jax_user_"  # starts the name of a module that was run from a user's file
OUR_STACK = ("cifar_jax", "flax", "jax", "jaxlib", "numpy", "optax")  # never the user's own code


class UserCode:
    """The modules of one network. `place` is `file.py`, or a module's name.

    Raises whatever the user's code raises while it is imported.
    """

    def __init__(self, place: str) -> None:
        self.modules: dict[str, ModuleType] = {}  # the user's own, by name
        self.sources: dict[str, bytes] = {}  # the text that each of them was run from
        self._search_path, self._is_importing = [str(Path.cwd()), *sys.path], False
        importlib.invalidate_caches()  # or a file that was written a moment ago is not found
        is_file = place.endswith(".py")
        self.main = (
            self._run_file(Path(place).expanduser().resolve()) if is_file else self._module(place)
        )

    def _module(self, name: str) -> ModuleType:
        with self._importing():
            return importlib.import_module(name)

    def _run_file(self, path: Path) -> ModuleType:
        """Run it as a script; or, if it has relative imports, as a module of its package."""
        nodes = ast.walk(ast.parse(path.read_bytes(), path))
        dots = max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
        packages = list(itertools.takewhile(lambda p: (p / "__init__.py").is_file(), path.parents))
        root = path.parents[max(dots, len(packages))]
        if dots:
            self._search_path.insert(0, str(root))
            return self._module(".".join(path.relative_to(root).with_suffix("").parts))
        self._search_path[:0] = [str(path.parent), str(root)]
        spec = ModuleSpec(USER_FILE + path.stem, self, origin=str(path))  # type: ignore[arg-type]
        spec.has_location = True
        module = self.modules[spec.name] = importlib.util.module_from_spec(spec)
        with self._importing():
            self.exec_module(module)
        return module

    @contextmanager
    def _importing(self) -> Iterator[None]:
        """Show Python this network's modules and folders, in place of the program's own."""
        if self._is_importing:
            yield
            return
        hidden, program_path = _take_users_modules(), sys.path[:]
        sys.modules.update(self.modules)
        sys.path[:], self._is_importing = self._search_path, True
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._search_path, self._is_importing = sys.path[:], False
            sys.path[:] = program_path
            self.modules = _take_users_modules()
            sys.modules.update(hidden)

    def _import(self, *arguments: Any, **options: Any) -> ModuleType:
        """The user's `import` statements come here, even those in a function that runs later."""
        with self._importing():
            return builtins.__import__(*arguments, **options)

    # Python's protocols for a finder and a loader of modules.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if not isinstance(f, UserCode))
        finds = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, finds), None)
        package = sys.modules.get(name.partition(".")[0])
        top = getattr(package, "__spec__", spec)
        if spec and isinstance(spec.loader, SourceFileLoader) and is_users(top):
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, which asks Python to make an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        """Run the source itself: a cached `.pyc` can miss an edit made within the same second."""
        file = str(module.__file__)
        source = self.sources[module.__name__] = Path(file).read_bytes()
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))


def is_users(spec: ModuleSpec | None) -> bool:
    """Return whether a top-level module or package is the user's own, and not a library."""
    if spec is None or spec.name in ("__main__", *OUR_STACK, *sys.stdlib_module_names):
        return False
    if spec.name.startswith(USER_FILE):
        return True
    places = list(spec.submodule_search_locations or ())
    if not places and str(spec.origin).endswith(".py"):
        places = [str(spec.origin)]
    return bool(places) and not any(_holds_libraries(Path(place).parent) for place in places)


@functools.cache
def _holds_libraries(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _take_users_modules() -> dict[str, ModuleType]:
    """Remove the user's modules from `sys.modules`, and return them."""
    names = list(sys.modules)
    tops = (name for name in names if "." not in name or name.startswith(USER_FILE))
    own = {
        n for n in tops if n != "__main__" and is_users(getattr(sys.modules[n], "__spec__", None))
    }
    return {n: sys.modules.pop(n) for n in names if n in own or n.partition(".")[0] in own}


@dataclass(frozen=True)
class SourceFiles:
    """The files of a user's network, laid out so that a copy of them can be imported."""

    files: dict[str, bytes]  # the user's own, by relative path, such as `nets/blocks.py`
    defining: list[bytes]  # those that define a Flax module of the network, installed ones too
    missing: list[str]  # in words, what the network needs beside `files`


def find_source_files(classes: Iterable[type], code: UserCode | None) -> SourceFiles:
    """Return the user's files that define `classes`, and those that they import.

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

    users_classes = {
        c for c in classes if c.__module__.partition(".")[0] not in ("flax", "cifar_jax")
    }
    class_sources = {
        name: text(name) for name in {c.__module__ for c in users_classes} - {"__main__"}
    }
    missing = {
        f"the class {c.__name__}, which a notebook or the running script defines"
        for c in users_classes
        if not class_sources.get(c.__module__)
    }
    files, seen, waiting = {}, set(), [*class_sources, *loaded]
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
    return SourceFiles(files, [text for text in class_sources.values() if text], sorted(missing))


def _relative_path(name: str, module: ModuleType) -> str:
    if name.startswith(USER_FILE):
        return f"{name.removeprefix(USER_FILE)}.py"
    return name.replace(".", "/") + ("/__init__.py" if hasattr(module, "__path__") else ".py")


def _imported_names(source: bytes, module: ModuleType) -> Iterator[str]:
    """Yield every name in an import statement that could be a module's."""
    with suppress(SyntaxError, ImportError):  # the file was broken after Python imported it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
