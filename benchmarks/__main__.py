"""Run cifar-jax and its peers in turns, and print the ratios as Markdown. Needs Linux or macOS."""

import argparse
import csv
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from benchmarks.cases import CASES, Case, noise
from benchmarks.measuring import heading, python, row, times

MODES = ("eager", "channels_last", "compiled", "bf16", "compiled_bf16")
FLOAT32_MODES = MODES[:3]
OURS, OURS_IN_PYTHON = ("-m", "cifar_jax"), ("-m", "benchmarks.jax_rates")


class Benchmark:
    def __init__(self, home: Path, rounds: int, only: list[str]) -> None:
        self.only = only
        self.cases = [case for case in CASES if self.wanted(case.name)]
        self.home, self.rounds = home, rounds
        self.hardware = python(*OURS_IN_PYTHON, "hardware").output.strip()
        self.scale = 1 if self.hardware.startswith("cpu") else 20
        self.configs: dict[Case, Path] = {}
        self.runs: dict[Case, Path] = {}

    def wanted(self, name: str) -> bool:
        return not self.only or any(text in name for text in self.only)

    def train(self, case: Case, *options: str, api: bool = False) -> tuple[float, float]:
        """Images per second in the median epoch after the first, and the peak memory."""
        if case not in self.configs:
            self.configs[case] = case.write_config(self.home / str(len(self.configs)), self.scale)
        config, run = self.configs[case], Path(tempfile.mkdtemp(dir=self.home))
        if api:
            done = python(*OURS_IN_PYTHON, "train", config, run)
        else:
            done = python(*OURS, "train", f"--config={config}", f"--workdir={run}", *options)
        self.runs.setdefault(case, run)
        _, *epochs = csv.DictReader((run / "history.csv").read_text().splitlines())
        seconds = median(float(epoch["seconds"]) for epoch in epochs)
        return case.steps * case.batch * self.scale / seconds, done.peak_gb

    def run_of(self, case: Case) -> Path:
        if case not in self.runs:
            self.train(case)
        return self.runs[case]

    def pytorch(self, job: str, case: Case, modes: list[str]) -> tuple[dict[str, float], float]:
        """Each mode's rate, and the peak memory. Modes that were not the fastest leave `modes`."""
        peer = python("-m", "benchmarks.torch_rates", job, *case.peer_arguments, *modes)
        rates = json.loads(peer.output)
        modes[:] = dict.fromkeys(["eager", fastest(rates, FLOAT32_MODES), fastest(rates, MODES)])
        return rates, peer.peak_gb

    def training(self) -> None:
        columns = "Ours, images/s", "x `eager`", "x `best`", "`best` is", "Peak GB, ours / PyTorch"
        heading("Training", "Case", *columns)
        for case in self.cases:
            modes, ours, theirs = list(MODES), [], []
            for _ in range(self.rounds):
                (rate, peak), (rates, their_peak) = (
                    self.train(case),
                    self.pytorch("train", case, modes),
                )
                ours.append(rate)
                theirs.append(rates)
            best = max(rates, key=rates.__getitem__)
            ratios = (times(ours, [each[mode] for each in theirs]) for mode in ("eager", best))
            row(
                case.name,
                f"{median(ours):,.0f}",
                *ratios,
                f"`{best}`",
                f"{peak:.1f} / {their_peak:.1f}",
            )

    def interfaces(self) -> None:
        case = CASES[3]
        heading(
            f"Other ways to train {case.name}",
            "Way",
            "Images/s",
            "x the command",
            "x `best`",
            "x a bare JAX loop",
        )
        plain, modes = "--config.model.name=benchmarks.jax_rates:PlainCNN", list(MODES)
        rounds = [
            (
                self.train(case)[0],
                self.train(case, api=True)[0],
                self.train(case, plain)[0],
                max(self.pytorch("train", case, modes)[0].values()),
                float(python(*OURS_IN_PYTHON, "bare").output),
            )
            for _ in range(self.rounds)
        ]
        command, api, users, best, bare = zip(*rounds, strict=True)
        for name, rates in (
            ("`cifar_jax.train`", api),
            ("A user's module of Flax's own layers", users),
        ):
            row(
                name,
                f"{median(rates):,.0f}",
                *(times(rates, peer) for peer in (command, best, bare)),
            )

    def sharing(self) -> None:
        heading("Two runs at once", "Case", "Alone, images/s", "The slower of two, x that")
        for case in (each for each in (CASES[1], CASES[3]) if each in self.cases):
            alone, shared = [], []
            for _ in range(self.rounds):
                alone.append(self.train(case)[0])
                with ThreadPoolExecutor(2) as pool:
                    shared.append(min(pool.map(self.train, [case, case]))[0])
            row(case.name, f"{median(alone):,.0f}", times(shared, alone))

    def inference(self) -> None:
        heading(
            "Inference, through `load(run).logits`",
            "Case",
            "Ours, images/s",
            "x onnxruntime",
            "x PyTorch in float32",
            "x PyTorch's `best`",
            "One picture, ms",
            "x onnxruntime",
        )
        for case in self.cases:
            run, modes, rounds = self.run_of(case), list(MODES), []
            python(*OURS, "export", run, "--format=onnx", f"--output={run / 'model.onnx'}")
            for _ in range(self.rounds):
                ours = json.loads(python(*OURS_IN_PYTHON, "infer", run).output)
                onnx = python("-m", "benchmarks.onnx_rates", run / "model.onnx", case.batch)
                rates = self.pytorch("infer", case, modes)[0]
                in_float32 = max(rates.get(mode, 0) for mode in FLOAT32_MODES)
                rounds.append((*ours, *json.loads(onnx.output), in_float32, max(rates.values())))
            batches, single, onnx_batches, onnx_single, *torch = zip(*rounds, strict=True)
            row(
                case.name,
                f"{median(batches):,.0f}",
                *(times(batches, peer) for peer in (onnx_batches, *torch)),
                f"{1000 / median(single):.2f}",
                times(single, onnx_single),
            )

    def commands(self) -> None:
        run, weights, folder = (
            self.run_of(CASES[1]),
            self.home / "resnet.pt",
            self.home / "pictures",
        )
        pixels, labels = noise(10_000, (32, 32, 3), 10)
        folder.mkdir()
        for number, image in enumerate(pixels):
            Image.fromarray(image).save(folder / f"{number}.png", compress_level=1)
        data = self.home / "held_out.npz"
        np.savez(
            data,
            x_train=pixels[-10:],
            y_train=labels[-10:],
            x_test=pixels[:5000],
            y_test=labels[:5000],
        )
        peer = ("-m", "benchmarks.torch_commands")
        python(*peer, "save", weights)
        python(*OURS, "predict", run, *(folder / f"{n}.png" for n in range(200)))  # fill the caches
        python(*OURS, "predict", run, folder / "0.png")

        heading(
            "Whole commands, with `resnet`, on their second call",
            "Command",
            "Ours, s",
            "Peer, s",
            "x as fast",
        )
        for name, ours, theirs in (
            ("`--help`, beside `import jax`", ["--help"], ["-c", "import jax"]),
            (
                "A config error, beside `import jax`",
                ["train", "--config=cnn", "--config.x=1"],
                ["-c", "import jax"],
            ),
            (
                "`predict`, 1 file",
                ["predict", run, folder / "0.png"],
                [*peer, "predict", weights, folder / "0.png"],
            ),
            (
                "`predict`, 10,000 files",
                ["predict", run, folder],
                [*peer, "predict", weights, folder],
            ),
            (
                "`evaluate`, 5,000 images",
                ["evaluate", run, f"--data={data}", "--split=test"],
                [*peer, "evaluate", weights, data],
            ),
        ):
            if not self.wanted(name):
                continue
            pairs: list[tuple[float, float]] = []
            while len(pairs) < self.rounds or (len(pairs) < 7 and sum(map(sum, pairs)) < 10):
                pairs.append(
                    (
                        python(*OURS, *ours, status=2 * ("error" in name)).seconds,
                        python(*theirs).seconds,
                    )
                )
            our_seconds, their_seconds = zip(*pairs, strict=True)
            row(
                name,
                f"{median(our_seconds):.2f}",
                f"{median(their_seconds):.2f}",
                times(their_seconds, our_seconds),
            )


def fastest(rates: dict[str, float], modes: tuple[str, ...]) -> str:
    return max((mode for mode in modes if mode in rates), key=rates.__getitem__)


def main() -> None:
    parts = ("training", "interfaces", "sharing", "inference", "commands")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--cases", nargs="+", default=[], metavar="TEXT", help="only cases with one in their name"
    )
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_CACHE_HOME"] = f"{home}/cache"
        benchmark = Benchmark(Path(home), args.rounds, args.cases)
        versions = (f"{name} {metadata.version(name)}" for name in ("torch", "onnxruntime"))
        print(benchmark.hardware, *versions, sep="; ")
        for part in args.parts:
            getattr(benchmark, part)()
    print(f"\nThis took {(time.perf_counter() - started) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
