"""`fast94` beside the speed record's recipe in PyTorch: accuracy, cold time and warm time.

python -m benchmarks.record [--seeds=20] [--small]
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import heading, python, row

RECORD_STEPS, RECORD_BATCH = 284, 1536
SMALL_IMAGES, SMALL_STEPS, SMALL_BATCH = 1024, 24, 128


def write_data(home: Path, small: bool) -> None:
    """The same file for both sides, and our config for it."""
    import cifar_jax
    from cifar_jax.data.loading import load_dataset

    config, arrays = cifar_jax.get_config("fast94"), dict[str, np.ndarray]()
    for name, split in load_dataset(config.data).splits.items():
        split = split.take(slice(SMALL_IMAGES // (4 if name == "test" else 1) if small else None))
        arrays |= {f"x_{name}": split.images(), f"y_{name}": split.labels}
    np.savez(home / "data.npz", allow_pickle=False, **arrays)
    config.data.source = str(home / "data.npz")
    if small:
        config.train.update(
            batch_size=SMALL_BATCH, epochs=SMALL_STEPS * SMALL_BATCH // SMALL_IMAGES
        )
        config.augment.sizes = (1.0,)
    (home / "config.json").write_text(config.to_json())


def our_seeds(home: Path, seeds: int) -> None:
    """Whole runs, one after another as in a sweep: checkpoints and files count, the report not."""
    import cifar_jax
    from cifar_jax.experiments.trial import run_trial
    from cifar_jax.runs.folder import Run
    from cifar_jax.training.setup import TrialCache, set_up

    config, cache = cifar_jax.get_config(home / "config.json"), TrialCache()
    for config.seed in range(seeds):
        started, run = time.perf_counter(), Run(home / f"seed{config.seed}")
        setup = set_up(config, cache)
        metrics = run_trial(setup, run, cache, started, report=False)
        seconds = time.perf_counter() - started
        print(json.dumps({"accuracy": metrics["test"]["accuracy"], "seconds": seconds}))


def compare(seeds: int, small: bool, home: Path) -> None:
    os.environ.update(
        XDG_CACHE_HOME=f"{home}/ours",
        TORCHINDUCTOR_CACHE_DIR=f"{home}/inductor",
        TRITON_CACHE_DIR=f"{home}/triton",
    )
    write_data(home, small)
    print(python("-m", "benchmarks.jax_rates", "hardware").output.strip())
    length = (
        (SMALL_STEPS, SMALL_BATCH, "eager") if small else (RECORD_STEPS, RECORD_BATCH, "compiled")
    )
    peer = ("-m", "benchmarks.torch_record", home / "data.npz")
    commands = {
        "`fast94`": (
            ("-m", "cifar_jax", "train", f"--config={home}/config.json", f"--workdir={home}/cold"),
            ("-m", "benchmarks.record", f"--seeds={seeds}", f"--ours-in={home}"),
        ),
        "The record's recipe": ((*peer, 1, *length), (*peer, seeds, *length)),
    }
    heading(f"{seeds} seeds", "", "Test accuracy", "Cold, s", "Warm, s")
    for name, (first_run, all_seeds) in commands.items():
        cold = python(*first_run).seconds  # with empty caches, from the command to the result
        runs = [json.loads(line) for line in python(*all_seeds).output.splitlines()]
        accuracies = [run["accuracy"] for run in runs]
        spread = f"{statistics.mean(accuracies):.2%}, deviation {statistics.stdev(accuracies):.2%}"
        warm = statistics.median(run["seconds"] for run in runs[1:])
        row(name, spread, f"{cold:.1f}", f"{warm:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.record", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, choices=range(2, 101), metavar="N")
    parser.add_argument("--small", action="store_true", help="a rehearsal that a CPU can do")
    parser.add_argument("--ours-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.ours_in:
        our_seeds(args.ours_in, args.seeds)
        return
    with tempfile.TemporaryDirectory() as home:
        compare(args.seeds, args.small, Path(home))


if __name__ == "__main__":
    main()
