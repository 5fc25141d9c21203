"""The one rule for every `--output`.

A file that exists is replaced only with `--overwrite`, and a run's own records never are. A default
output is written again only while it is still the file that we wrote.
"""

import hashlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.files import write_bytes, write_text
from cifar_jax.runs.folder import SWEEP_RECORDS, Run, is_run, is_sweep


@dataclass(frozen=True)
class Output:
    """The one file that a command writes. Choose it before the work, and write it afterwards."""

    path: Path
    overwrite: bool
    is_default: bool

    @classmethod
    def choose(cls, given: str | os.PathLike[str] | None, default: Path, overwrite: bool) -> Self:
        """The `given` path, which must have the suffix of `default`, or else `default`.

        If someone else's file has the default's name, the next of NAME-2, NAME-3 and so on is
        taken. Raises what `require_room` raises.
        """
        if given is None:
            numbered = (default.with_stem(f"{default.stem}-{n}") for n in itertools.count(2))
            names = itertools.chain([default], numbered)
            path = default if overwrite else next(filter(_is_free, names))
        else:
            path = with_suffix(given, default.suffix)
        output = cls(path, overwrite, is_default=given is None)
        output._check()
        return output

    def write(self, content: bytes) -> None:
        """Write the file whole, unless another has taken its name during the work."""
        self._check()
        write_bytes(self.path, content)
        write_text(_receipt(self.path), hashlib.sha256(content).hexdigest())

    def _check(self) -> None:
        require_room([self.path], self.overwrite or (self.is_default and _is_free(self.path)))


def with_suffix(given: str | os.PathLike[str], suffix: str) -> Path:
    """The path that `--output` names. Raises `InputError` unless it has this suffix."""
    if (path := Path(given).expanduser()).suffix.lower() != suffix:
        raise InputError(f"--output is '{given}'; give a name that ends in {suffix}")
    return path


def require_room(targets: Sequence[Path], overwrite: bool) -> None:
    """Check that these files may be written.

    Raises `InputError` for a run's or a sweep's record, for a folder and, without `overwrite`, for
    any file that exists. Raises `CifarJaxError` if the place is read-only.
    """
    for target in targets:
        if not (nearest := _nearest_existing(target)).is_dir():
            raise InputError(f"{nearest} is not a folder; give another --output")
        if owner := _owner(target):
            raise InputError(f"{owner} holds a run's own files; give --output a place outside it")
        if os.path.isdir(target):  # noqa: PTH112 (it never raises)
            raise InputError(f"{target} is a folder; give another --output")
        if os.path.lexists(target) and not overwrite:
            raise InputError(f"{target} exists already; give another --output, or --overwrite")
        if not can_write(target):
            raise CifarJaxError(f"cannot write {target}: {nearest} is read-only; give --output")


def can_write(path: Path) -> bool:
    """Whether this user may make a file at `path`, and any folders that it needs."""
    return os.access(_nearest_existing(path), os.W_OK | os.X_OK)


def _nearest_existing(path: Path) -> Path:
    return next(filter(os.path.lexists, path.parents))


def _owner(target: Path) -> Path | None:
    """The run, sweep or model that keeps a record at `target`, or will when it has finished."""
    place = Path(os.path.realpath(target.parent), target.name)
    for folder in place.parents:
        name = place.relative_to(folder).parts[0].lower()  # some file systems ignore case
        run = Run(folder)
        is_bundle = os.path.lexists(run.data) and _is_model(run.model)
        if (
            (name in run.record_names and (is_run(folder) or is_bundle))
            or (name in SWEEP_RECORDS and is_sweep(folder))
            or (folder == place.parent and _is_model(folder))
        ):
            return folder
    return None


def _is_model(folder: Path) -> bool:
    return os.path.lexists(folder / "model.json") and any(folder.glob("weights*.safetensors"))


def _receipt(path: Path) -> Path:
    """A hidden file beside an output, with its SHA-256, so that it is never taken for data."""
    return path.with_name(f".{path.name}.sha256")


def _is_free(path: Path) -> bool:
    """Whether there is no such file, or only the one that we wrote."""
    try:
        return _receipt(path).read_bytes() == hashlib.sha256(path.read_bytes()).hexdigest().encode()
    except OSError:
        return not os.path.lexists(path)
