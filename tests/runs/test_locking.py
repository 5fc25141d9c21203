"""One process at a time in a run folder, and a dead one never in the way."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import filelock
import pytest

import cifar_jax
from cifar_jax.errors import InputError
from cifar_jax.runs import lock

ELSEWHERE = "process 7 on another-node"
NO_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
int flock(int file, int how) { errno = ENOLCK; return -1; }
int fcntl(int file, int command, void *argument) {
    if (command == 6 || command == 7 || command == 37 || command == 38)  /* F_SETLK and its kin */
        return flock(file, 0);
    return ((int (*)(int, int, void *))dlsym(RTLD_NEXT, "fcntl"))(file, command, argument);
}
int fcntl64(int file, int command, void *argument) { return fcntl(file, command, argument); }
"""
SAVE_AND_RESTORE = """
import pathlib, numpy
from cifar_jax.training import checkpoints, history, state
weights = {"params": {"w": numpy.arange(3.0)}}
saved = state.TrainState(0, 0, weights["params"], {}, {}, (), None, state.Metrics.empty())
with checkpoints.Checkpoints(pathlib.Path("checkpoints")) as folder:
    folder.save(checkpoints.Checkpoint(saved, history.History(step=5), weights))
    folder.wait()
    assert folder.restore(saved).best["params"]["w"].tolist() == [0, 1, 2]
"""


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "SILENT_BEATS", 20)


@pytest.fixture(params=["with locks", "without"])
def folder(request, tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "no locks here")

    if request.param == "without":
        monkeypatch.setattr(filelock.FileLock, "acquire", unsupported)
    return tmp_path


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_checkpoints_are_saved_where_the_system_refuses_every_lock(tmp_path):
    (tmp_path / "no_locks.c").write_text(NO_LOCKS)
    subprocess.run(["cc", "-shared", "-fPIC", "no_locks.c", "-ldl"], cwd=tmp_path, check=True)
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "a.out")}
    subprocess.run(
        [sys.executable, "-c", SAVE_AND_RESTORE], cwd=tmp_path, env=environment, check=True
    )


def test_a_second_trainer_is_told_who_holds_the_folder(tiny, folder):
    holder = f"process {os.getpid()} on {socket.gethostname()}"
    with lock.held(folder), pytest.raises(InputError, match=holder):
        cifar_jax.train(tiny(), folder)
    assert not (folder / ".holder").exists()


@pytest.mark.parametrize("holder", [ELSEWHERE, f"process 7 on {socket.gethostname()}"])
def test_a_killed_holder_does_not_block(holder, folder):
    (folder / ".lock").touch()
    (folder / ".holder").write_text(holder)
    with lock.held(folder):
        assert (folder / ".holder").read_text().startswith(f"process {os.getpid()} ")


def test_nor_does_the_lock_that_a_server_keeps_for_a_dead_host(tmp_path):
    (tmp_path / ".holder").write_text(ELSEWHERE)
    with filelock.FileLock(tmp_path / ".lock"), lock.held(tmp_path):
        assert (tmp_path / ".holder").read_text() != ELSEWHERE


def test_a_live_holder_whose_lock_this_host_cannot_see_is_refused(folder):
    (folder / ".holder").write_text(ELSEWHERE)
    done = threading.Event()
    threading.Thread(target=lock._send_heartbeats, args=(folder / ".holder", done)).start()
    with ExitStack() as stack:
        stack.callback(done.set)
        with pytest.raises(InputError, match=ELSEWHERE):
            stack.enter_context(lock.held(folder))
    assert (folder / ".holder").read_text() == ELSEWHERE
