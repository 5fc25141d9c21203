"""Whether two processes train to the same bits here, and what making them do so costs.

python -m benchmarks.exactness [RECIPE]

A resumed run is exact only if they do. Each compiles afresh, since a GPU's compiler times kernels
to choose between them, and may choose others the next time.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.__main__ import Benchmark
from benchmarks.cases import CASES
from benchmarks.measuring import heading, row

FLAGS = ("", "--xla_gpu_deterministic_ops=true")


def main(recipe: str = "resnet") -> None:
    case = next(case for case in CASES if case.recipe == recipe)
    with tempfile.TemporaryDirectory() as home:
        benchmark = Benchmark(Path(home), rounds=1, only=[])
        print(benchmark.hardware)
        heading(case.name, "XLA_FLAGS", "Same bits", "Images/s")
        for flags in FLAGS:
            weights, rates = set(), []
            for _ in range(2):
                os.environ.update(XLA_FLAGS=flags, XDG_CACHE_HOME=tempfile.mkdtemp(dir=home))
                rates.append(benchmark.train(case)[0])
                weights.add((benchmark.runs.pop(case) / "model/weights.safetensors").read_bytes())
            row(flags or "none", "yes" if len(weights) == 1 else "no", f"{sum(rates) / 2:,.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
