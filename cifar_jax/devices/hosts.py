"""Several processes that train as one. For a lone process, all of this costs nothing.

Every host must make the same calls in the same order. The first host leads: it alone reads and
writes the run folder, so the others need not share a disk with it.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.experimental import multihost_utils

from cifar_jax.errors import CifarJaxError, InputError, LostHost

T = TypeVar("T")
SILENCE_SECONDS = 30  # after this long without a heartbeat, a host counts as lost
MESSAGE_BYTES = 1024  # messages are padded to a multiple, so that few sizes need compiling
BROKEN_LINK = re.compile(r"gloo|nccl|UNAVAILABLE|DEADLINE_EXCEEDED|coordination service", re.I)


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect this process to the other hosts. Call it before any other use of JAX.

    Without a coordinator, JAX asks the cluster: Slurm, Open MPI, Kubernetes or Cloud TPU. Raises
    InputError if there is none.
    """
    # JAX's preemption service would catch SIGTERM, which the training loop handles itself.
    jax.config.update("jax_enable_preemption_service", False)
    local = coordinator and coordinator.startswith(("localhost:", "127."))
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if local else None,  # the default is every address
            heartbeat_timeout_seconds=SILENCE_SECONDS,
            shutdown_timeout_seconds=SILENCE_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"no cluster was found ({error}); give --coordinator, --processes and --process-id"
        ) from error
    exchange(None)  # connect now: later, one host may keep the others waiting while it loads


def is_leader() -> bool:
    """Return whether this is the first host. A lone process is its own leader."""
    return jax.process_index() == 0


def own_share() -> slice:
    """Return the slice of a list of tasks that falls to this host."""
    return slice(jax.process_index(), None, jax.process_count())


def exchange(message: Any) -> list[Any]:
    """Send a message to all hosts as JSON, and return every host's, in the hosts' order."""
    if jax.process_count() == 1:
        return [message]
    text = json.dumps(message).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(longest - longest % -MESSAGE_BYTES), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def from_leader(tree: T) -> T:
    """Return the leader's arrays, bit for bit. The other hosts give arrays of the same shapes."""
    if jax.process_count() == 1:
        return tree
    raw = jax.tree.map(lambda x: np.frombuffer(np.asarray(x).tobytes(), np.uint8), tree)
    received = multihost_utils.broadcast_one_to_all(raw)
    return jax.tree.map(lambda x, new: new.view(x.dtype).reshape(x.shape), tree, received)


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails on any host, it fails on all, with the same message."""
    try:
        yield
    except CifarJaxError as error:
        exchange([isinstance(error, InputError), str(error)])
        raise
    for host, failure in enumerate(exchange(None)):
        if failure:
            raise (InputError if failure[0] else CifarJaxError)(f"on host {host}: {failure[1]}")


def on_leader(target: T) -> T:
    """Wrap `target` so that its methods run on the leader alone.

    Every host gets the result, which travels as JSON, or the error. So code that writes files need
    not ask which host it is on.
    """
    return target if jax.process_count() == 1 else cast(T, _OnLeader(target))


class _OnLeader:
    def __init__(self, target: object) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with failing_together():
                result = getattr(self._target, name)(*arguments) if is_leader() else None
            return exchange(result)[0]

        return call


@contextmanager
def as_one() -> Iterator[None]:
    """Within the block, only the leader prints notices, and a broken link raises LostHost."""
    try:
        with nullcontext() if is_leader() else redirect_stderr(io.StringIO()):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        ours = isinstance(error, CifarJaxError)
        if ours or jax.process_count() == 1 or not BROKEN_LINK.search(str(error)):
            raise
        raise LostHost(
            "another host has stopped or cannot be reached; start them all again, and the run "
            "resumes from its last checkpoint"
        ) from error
