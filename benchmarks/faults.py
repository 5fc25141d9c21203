"""Kill training with SIGKILL at random moments, and check that it ends as an unbroken run does.

python -m benchmarks.faults [--kills=100]
"""

import argparse
import collections
import csv
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tqdm import tqdm

# Everything that has state: BatchNorm, Adam, dropout, flips, averaging, and a best epoch.
SETTINGS = (
    *("data.train_limit=384", "data.label_noise=0.3", "model.dropout=0.1", "augment.crop=1"),
    *("augment.flip=alternating", "optimizer.learning_rate=0.01", "train.average_last=0.9"),
    *(
        "optimizer.schedule=constant",
        "train.epochs=20",
        "train.patience=4",
        "train.checkpoint_seconds=0",
    ),
)
STEPS_A_DISPATCH = 2  # of six in an epoch, so most checkpoints are from the middle of one
POLL_SECONDS = 0.002


def train(folder: Path) -> None:
    """The `train` command, in a process forked after the imports to spare their time."""
    from cifar_jax.cli import main
    from cifar_jax.training import engine

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which each kill would leak
    engine.DISPATCH_BYTES[False] = STEPS_A_DISPATCH * 64 * 8 * 8
    with folder.with_suffix(".log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    words = [f"--config.{setting}" for setting in SETTINGS]
    sys.exit(main(["train", "--config=quickstart", f"--workdir={folder}", *words]))


def whole_checkpoints(folder: Path) -> dict[int, Any]:
    """By step, the history that each holds."""
    found = {}
    for path in folder.glob("checkpoints/*/commit_success.txt"):
        history = path.parent / "history/metadata"
        if path.parent.name.isdecimal() and history.exists():
            found[int(path.parent.name)] = json.loads(history.read_bytes())
    return found


def is_saving(folder: Path, since: int) -> bool:
    for path in folder.glob("checkpoints/*"):
        step = re.match(r"\d+", path.name)
        whole = path.name.isdecimal() and (path / "commit_success.txt").exists()
        if step and int(step[0]) > since and not whole:
            return True
    return False


def phase(folder: Path) -> str:
    if (folder / "metrics.json").exists():
        return "writing the report"
    if is_saving(folder, max(whole_checkpoints(folder), default=0)):
        return "saving a checkpoint"
    if (folder / "model/model.json").exists():
        return "in the test pass"
    return "training" if "batches:" in log_of(folder) else "starting"


def log_of(folder: Path) -> str:
    path = folder.with_suffix(".log")
    return path.read_text() if path.exists() else ""


def history_of(folder: Path) -> list[dict[str, str]]:
    return list(csv.DictReader((folder / "history.csv").read_text().splitlines()))


def outcome(folder: Path) -> dict[str, Any]:
    """All that must come out the same. model.json holds the weights' SHA-256."""
    metrics = json.loads((folder / "metrics.json").read_bytes())
    points = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("val_loss")
    files = ("model/weights.safetensors", "model/model.json", "predictions.csv")
    return {name: (folder / name).read_bytes() for name in files} | {
        "history": [row | {"seconds": ""} for row in history_of(folder)],
        "metrics": metrics | {"seconds": None, "latency_ms": None},
        "tensorboard": [(point.step, point.value) for point in points],
        "report": (folder / "report.html").exists(),
        "scratch files": [path.name for path in folder.rglob("*.partial*")],
    }


def wait_for_a_moment(process: Any, folder: Path, rng: random.Random, seconds: float) -> None:
    """A random while after the start, a new checkpoint, the model or the metrics.

    Most of so small a run is starting up, so chance alone would seldom find it at work.
    """
    before = set(folder.glob("checkpoints/*"))
    moments = (
        (lambda: True, seconds / 2),
        (lambda: bool(set(folder.glob("checkpoints/*")) - before), seconds / 8),
        ((folder / "model/model.json").exists, seconds / 50),
        ((folder / "metrics.json").exists, seconds / 200),
    )
    ((has_come, longest),) = rng.choices(moments, weights=(10, 74, 8, 8))
    while process.is_alive() and not has_come():
        time.sleep(POLL_SECONDS)
    process.join(rng.uniform(0, longest))


def attempt(context: Any, folder: Path, rng: random.Random | None, seconds: float) -> bool:
    """Run the command, and with an `rng` kill it at some moment. True if the kill came in time."""
    folder.with_suffix(".log").unlink(missing_ok=True)
    process = context.Process(target=train, args=(folder,))
    process.start()
    if rng:
        wait_for_a_moment(process, folder, rng, seconds)
        process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        sys.exit(f"the command failed:\n{log_of(folder)}")
    return process.exitcode == -9


def broken_run(context: Any, folder: Path, rng: random.Random, seconds: float, most: int) -> Any:
    """Start the command until it finishes. Counts the kills by phase, and the resumes."""
    kills, resumes = collections.Counter[str](), 0
    timings: list[float] = []
    while True:
        saved = whole_checkpoints(folder)
        step = max(saved, default=0)
        # An epoch that was trained again would have taken another time.
        kept = [row["seconds"] for row in saved[step]["epochs"]] if saved else []
        require(kept[: len(timings)] == timings, "a checkpoint lost or repeated an epoch", folder)
        timings = kept
        killed = attempt(context, folder, rng if kills.total() < most else None, seconds)
        if said := re.search(r"resuming from step (\d+)", log_of(folder)):
            require(int(said[1]) == step, f"it did not go on from step {step}", folder)
            resumes += 1
        if not killed:
            final = [float(row["seconds"]) for row in history_of(folder)]
            require(final[: len(timings)] == timings, "it trained an epoch again", folder)
            return kills, resumes
        kills[phase(folder)] += 1


def require(condition: bool, fault: str, folder: Path) -> None:
    if not condition:
        sys.exit(f"{fault}:\n{log_of(folder)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    wanted, rng = parser.parse_args().kills, random.Random(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "cifar_jax.commands.train", "sklearn.datasets"])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for name in ("cold", "unbroken"):
            started = time.perf_counter()
            attempt(context, Path(scratch, name), None, 0)
        seconds, expected = time.perf_counter() - started, outcome(Path(scratch, "unbroken"))
        kills, resumes, runs = collections.Counter[str](), 0, 0
        while kills.total() < wanted:
            folder = Path(scratch, f"run{runs}")
            more, again = broken_run(context, folder, rng, seconds, wanted - kills.total())
            found = outcome(folder)
            differing = [name for name in expected if found[name] != expected[name]]
            require(not differing, f"these differ from the unbroken run's: {differing}", folder)
            kills, resumes, runs = kills + more, resumes + again, runs + 1
    summary = {"kills": kills.total(), "while": kills, "resumes": resumes, "equal runs": runs}
    ending = {key: expected["metrics"][key] for key in ("epochs", "best_epoch", "stopped_early")}
    print(json.dumps(summary | ending))


if __name__ == "__main__":
    main()
