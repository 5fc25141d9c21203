"""Read the Python edition's pickles as data. Nothing that they name is imported or called."""

import pickle
from pathlib import Path
from typing import Any


class _Inert:
    """Stands in for NumPy's array and dtype builders, and only keeps what it is given."""

    state: Any = ()

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_pickle(path: Path) -> dict[str, Any]:
    """The file's dictionary, with text for its keys and names, and an array as its raw bytes."""
    try:
        with path.open("rb") as file:
            content = _DataOnly(file, encoding="bytes").load()
        return {_text(key): _plain(value) for key, value in content.items()}
    except (pickle.UnpicklingError, EOFError, AttributeError, IndexError) as error:
        raise ValueError(f"{path.name} is not a CIFAR pickle: {error}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, _Inert):
        return value.state[-1]
    return [_text(item) for item in value] if isinstance(value, list) else value


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
