"""Whole training states on disk: the two latest, and the best. The one module that uses Orbax."""

import logging
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import quote

import jax
import msgspec
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint._src.serialization import tensorstore_utils

from cifar_jax.console import notice
from cifar_jax.errors import CifarJaxError
from cifar_jax.models.calling import Variables
from cifar_jax.training.history import History
from cifar_jax.training.state import TrainState

LATEST = 2
ALONE = ocp.options.MultiprocessingOptions(active_processes={0})  # the leader waits for no other
STEP_FOLDER = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")
# TensorStore's default is `flock`, which some network file systems lack. Lock files work on all.
LOCK_FILES = {"file_io_locking": {"mode": "lockfile"}}


@dataclass(frozen=True)
class Checkpoint:
    """All that training needs in order to go on. Its arrays are NumPy's, tied to no device."""

    state: TrainState
    history: History
    best: Variables  # the best epoch's weights so far, so that any one checkpoint is enough


class LatestAndBest(ocp.checkpoint_managers.PreservationPolicy):
    """The loop says which is best. Orbax's own rule would let a NaN metric displace it."""

    best_step = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = {self.best_step, *(info.step for info in checkpoints[-LATEST:])}
        return [info.step in kept for info in checkpoints]


class Checkpoints:
    """Saves go on in the background. Leaving the `with` block waits for them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._policy = LatestAndBest()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            create=False,
            multiprocessing_options=ALONE,
        )
        with ExitStack() as stack, self._writing():
            stack.enter_context(_orbax_settings())
            self._folder.mkdir(exist_ok=True)
            self._remove_half_written()
            self._manager = ocp.CheckpointManager(self._folder, options=options)
            self._settings = stack.pop_all()

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._settings, self._writing():
            self._manager.close()  # it waits first

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def save(self, checkpoint: Checkpoint) -> None:
        """Does nothing if this step or a later one is saved already."""
        state, history, best = checkpoint.state, checkpoint.history, checkpoint.best
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_packed({"state": state, "best": best})),
            history=ocp.args.JsonSave(msgspec.to_builtins(history)),
        )
        self._policy.best_step = history.best_step
        with self._writing():
            self._manager.save(history.step, args=items)

    def restore(self, like: TrainState) -> Checkpoint | None:
        """The latest checkpoint that can be read. Later ones are set aside."""
        damaged: dict[int, str] = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                checkpoint = self._read(step, like)
            except MemoryError:
                raise
            except Exception as error:
                damaged[step] = type(error).__name__
                continue
            for bad, cause in damaged.items():
                notice(f"the checkpoint of step {bad} is damaged ({cause}); using an earlier one")
                with self._writing():
                    (self._folder / str(bad)).rename(
                        self._folder / f"damaged-{bad}-at-{time.time():.0f}s"
                    )
            self._manager.reload()
            return checkpoint
        if damaged:
            raise CifarJaxError(
                f"no checkpoint in {self._folder} can be read ({damaged[max(damaged)]}); "
                "restore that folder from a copy, or delete it to train from the start"
            )
        return None

    def _remove_half_written(self) -> None:
        """Orbax's own cleaning would delete any folder that a user has put here, too."""
        for path in self._folder.iterdir():
            if STEP_FOLDER.fullmatch(path.name) and ocp.utils.is_tmp_checkpoint(path):
                shutil.rmtree(path)

    def _read(self, step: int, like: TrainState) -> Checkpoint:
        shapes = {"state": like, "best": like.variables}
        template = _packed(shapes)
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(template), history=ocp.args.JsonRestore()
        )
        restored = self._manager.restore(step, args=items)
        leaves = [np.asarray(restored.state[name]) for name in template]
        trees = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
        return Checkpoint(trees["state"], msgspec.convert(restored.history, History), trees["best"])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise CifarJaxError(
                f"cannot save a checkpoint in {self._folder}: {_cause(error)}"
            ) from error


@contextmanager
def _orbax_settings() -> Iterator[None]:
    """Silence Orbax's log, since failures reach us as exceptions, and have it use lock files.

    Orbax has no option for the locks, so its defaults for TensorStore are changed meanwhile.
    """
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with mock.patch.dict(tensorstore_utils._DEFAULT_OCDBT_TS_CONTEXT, LOCK_FILES):
            yield
    finally:
        logger.setLevel(level)


def _cause(error: Exception) -> str:
    """The system's own words, such as "No space left on device", if the error has its number."""
    if found := re.search(r"(?:Errno |OS error |os_error_code=')(\d+)", str(error)):
        return os.strerror(int(found[1]))
    return str(error)[:200]


def _packed(trees: dict[str, Any]) -> dict[str, np.ndarray]:
    """Plain arrays by path, tied to no device, so that any hardware can open them."""
    return {
        quote(jax.tree_util.keystr(path, simple=True, separator="."), safe="()"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(trees)
    }
