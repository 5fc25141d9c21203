"""Tell a folder that `train` or `sweep` made from someone else's, before anything is written.

A name proves nothing, since other tools write a `run.json` or a `sweep.json` too. The content does.
"""

import os
import re
from pathlib import Path
from typing import Any

from cifar_jax.errors import InputError
from cifar_jax.files import read_json
from cifar_jax.run import SWEEP_FILE, Run

TRIAL_NAME = re.compile(r".*-[0-9a-f]{8}", re.DOTALL)
# What a holder that was killed at once leaves in an empty folder; see locking.py.
LOCK_CONTENTS = {".lock": rb"", ".holder": rb"process \d+ on .*"}


def is_run(folder: Path) -> bool:
    """Whether `train` wrote the folder's run.json."""
    record = _record(Run(folder).identity)
    inputs = record.get("inputs")
    return "format_version" in record and isinstance(inputs, dict) and "the class names" in inputs


def is_sweep(folder: Path) -> bool:
    """Whether `sweep` wrote the folder's sweep.json."""
    trials = _record(folder / SWEEP_FILE).get("trials")
    return isinstance(trials, dict) and bool(trials) and all(map(TRIAL_NAME.fullmatch, trials))


def require_run_folder(folder: Path) -> None:
    """Raise `InputError` unless the folder is new, empty or a run's."""
    _require_own(folder, is_run(folder))


def require_sweep_folder(folder: Path) -> None:
    """Raise `InputError` unless the folder is new, empty or a sweep's."""
    _require_own(folder, is_sweep(folder))


def _require_own(folder: Path, is_ours: bool) -> None:
    if is_ours:
        return
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --workdir a new or empty folder")
    if others := sorted(path.name for path in folder.glob("*") if _is_in_the_way(path)):
        raise InputError(
            f"{folder} holds other files, such as {others[0]}; give --workdir a new or empty folder"
        )


def _is_in_the_way(path: Path) -> bool:
    """Hidden files such as `.gitkeep` are not, unless the lock would write over them."""
    if (pattern := LOCK_CONTENTS.get(path.name)) is not None:
        return not (path.is_file() and re.fullmatch(pattern, path.read_bytes()))
    return not path.name.startswith(".")


def _record(path: Path) -> dict[str, Any]:
    """The file's JSON object. It is empty if the file is absent or holds anything else."""
    try:
        content = read_json(path)
    except InputError:
        return {}
    return content if isinstance(content, dict) else {}
