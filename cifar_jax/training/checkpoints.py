"""Whole training states on disk: the two latest, and the best. The one module that uses Orbax."""

import dataclasses
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from cifar_jax.console import notice
from cifar_jax.errors import CifarJaxError
from cifar_jax.training.history import History
from cifar_jax.training.state import TrainState

LATEST = 2


class Snapshot(NamedTuple):
    state: TrainState  # on the host
    history: History


class LatestAndTheirBest(ocp.checkpoint_managers.PreservationPolicy):
    """Each of the latest keeps the best as of then, so that a run can go on from either."""

    def __init__(self) -> None:
        self.best_as_of: dict[int, int] = {}

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        latest = [info.step for info in checkpoints[-LATEST:]]
        kept = {*latest, *map(self.best_as_of.get, latest)}
        return [info.step in kept for info in checkpoints]


class Checkpoints:
    """Saves go on in the background. Leaving the `with` block waits for them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._policy = LatestAndTheirBest()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy, cleanup_tmp_directories=True
        )
        self._log_level = logging.getLogger("absl").level
        logging.getLogger("absl").setLevel(logging.CRITICAL)  # failures reach us as exceptions
        with self._writing():
            self._manager = ocp.CheckpointManager(self._folder, options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            with self._writing():
                self._manager.wait_until_finished()
                self._manager.close()
        finally:
            logging.getLogger("absl").setLevel(self._log_level)

    def save(self, snapshot: Snapshot) -> None:
        """Does nothing if this step or a later one is saved already."""
        state, history = snapshot
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_packed(state)),
            history=ocp.args.JsonSave(dataclasses.asdict(history)),
        )
        self._policy.best_as_of[history.step] = history.best_step
        with self._writing():
            self._manager.save(history.step, args=items)

    def restore(self, like: TrainState) -> tuple[Snapshot, Snapshot | None] | None:
        """The latest snapshot that can be read, and the best as of then."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        damaged = []
        for step in steps:
            try:
                latest = self._read(step, like)
                best_step = latest.history.best_step
                best = self._read(best_step, like) if best_step else None
            except Exception as error:
                damaged.append((step, type(error).__name__))
                continue
            for bad, cause in damaged:
                notice(f"the checkpoint of step {bad} is damaged ({cause}); using an earlier one")
                shutil.rmtree(self._folder / str(bad))
            self._manager.reload()
            self._policy.best_as_of[step] = best_step
            return latest, best
        if steps:
            raise CifarJaxError(
                f"no checkpoint in {self._folder} can be read ({damaged[0][1]}); "
                "restore that folder from a copy, or delete it to train from the start"
            )
        return None

    def _read(self, step: int, like: TrainState) -> Snapshot:
        template = _packed(like)
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(template), history=ocp.args.JsonRestore()
        )
        restored = self._manager.restore(step, args=items)
        leaves = [np.asarray(restored.state[name]) for name in template]
        return Snapshot(
            jax.tree.unflatten(jax.tree.structure(like), leaves), History(**restored.history)
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).split("[")[0][:200]
            raise CifarJaxError(f"cannot save a checkpoint in {self._folder}: {cause}") from error


def _packed(state: TrainState) -> dict[str, np.ndarray]:
    """Plain arrays by path, tied to no device, so that any hardware can open them."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(state)
    }
