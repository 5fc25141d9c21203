"""Feature extraction beside the same network in PyTorch, both in float32.

    python -m benchmarks.backbones [--families vit ...] [--side N] [--rounds N] [--modes eager ...]

Each side runs in a fresh process, on the same weights and pixels, and their features must agree.
Compiling is not timed. PyTorch gets its images standardised already, and the better of two batch
sizes. Our time includes standardising, and leaves out the feature cache.
"""

import argparse
import ctypes
import json
import platform
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.measuring import heading, median_seconds, python, row, times

CASES = {  # the weights, and the images' side
    "vit": ("timm/vit_small_patch14_dinov2.lvd142m", 168),
    "convnext": ("timm/convnext_tiny.fb_in22k", 160),
    "mobilenet": ("timm/mobilenetv4_conv_small.e2400_r224_in1k", 224),
}
MODES = ("eager", "channels_last", "compiled")  # Each keeps the tricks of those before it.
CPU_BATCHES, GPU_BATCHES = (8, 32), (64, 256)
COMPARED = 4  # images whose features are compared
TOLERANCE = 1e-3  # of the features' deviation
WORKER = ("-m", "benchmarks.backbones")


def pixels(count: int, side: int) -> np.ndarray:
    """Noise, whose first images are the same for any count."""
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8)


def rate(extract: Callable[[], Any], images: int) -> float:
    extract()
    return images / median_seconds(extract)


def ours(name: str, side: str, handover: str) -> float:
    """Our rate. The file `handover` gets what PyTorch needs in order to do the same."""
    from cifar_jax.devices import hardware
    from cifar_jax.inference.backbone import Backbone
    from cifar_jax.models import pretrained

    found = pretrained.read(path := pretrained.download(name))
    assert found.statistics is not None
    mean, std = found.statistics.astype(np.float32)
    weights = found.weights | {"preprocessing/mean": mean, "preprocessing/std": std}
    backbone = Backbone(found.family.name, found.args, weights, (int(side), int(side), 3))
    images = pixels(1024 if hardware.on_accelerator() else 32 * hardware.cores(), int(side))
    features = backbone.compute(images)[:COMPARED]
    np.savez(handover, path=str(path), mean=mean, std=std, features=features)
    return rate(lambda: backbone.compute(images), len(images))


def theirs(family: str, side: str, handover: str, *modes: str) -> dict[str, float]:
    """PyTorch's rate in each mode."""
    import torch

    from benchmarks.torch_backbones import NETWORKS
    from benchmarks.torch_rates import DEVICE

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    given = np.load(handover)

    def measure(mode: str, batch: int) -> float:
        model: Any = NETWORKS[family](Path(str(given["path"])), int(side)).to(DEVICE).eval()
        standardised = (pixels(batch, int(side)) - given["mean"]) / given["std"]
        layout = torch.contiguous_format if mode == "eager" else torch.channels_last
        images = torch.tensor(standardised, device=DEVICE).permute(0, 3, 1, 2)
        images, model = images.contiguous(memory_format=layout), model.to(memory_format=layout)
        if mode != "eager" and platform.libc_ver()[0] == "glibc":  # keep freed memory, as we do
            ctypes.CDLL(None).mallopt(-4, 0)
            ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
        if mode == "compiled":  # Freezing folds BatchNorm away, and packs the weights.
            model = torch.compile(model, dynamic=False, options={"freezing": True})
        error = np.abs(model(images)[:COMPARED].cpu().numpy() - given["features"]).max()
        if not error <= TOLERANCE * given["features"].std():
            sys.exit(f"{family} in `{mode}` differs from ours by {error:.1e}")
        return rate(lambda: model(images).cpu(), batch)

    batches = GPU_BATCHES if DEVICE == "cuda" else CPU_BATCHES
    return {mode: max(measure(mode, batch) for batch in batches) for mode in modes}


def compare(family: str, side: int, rounds: int, modes: list[str], handover: Path) -> None:
    """The two take turns, so that a change in the machine's load meets both."""
    name, our_rates, their_rates = CASES[family][0], [], []
    for _ in range(rounds):
        done = python(*WORKER, "ours", name, side, handover)
        peer = python(*WORKER, "theirs", family, side, handover, *modes)
        our_rates.append(json.loads(done.output))
        their_rates.append(json.loads(peer.output))
    best = max(modes, key=lambda mode: median(rates[mode] for rates in their_rates))
    row(
        f"`{name.removeprefix('timm/').partition('.')[0]}`, {side} x {side}",
        f"{median(our_rates):,.0f}",
        *(times(our_rates, [rates[mode] for rates in their_rates]) for mode in modes),
        f"`{best}`",
        f"{done.peak_gb:.1f} / {peer.peak_gb:.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--families", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--side", type=int, help="for all families; for vit, a multiple of 14")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    options = parser.parse_args()
    hardware = python("-m", "benchmarks.jax_rates", "hardware").output.strip()
    print(f"{hardware}; PyTorch {metadata.version('torch')}")
    ratios = (f"x `{mode}`" for mode in options.modes)
    columns = "Backbone", "Ours, images/s", *ratios, "`best` is", "Peak GB, ours / PyTorch"
    heading("Feature extraction", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        for family in options.families:
            side = options.side or CASES[family][1]
            compare(family, side, options.rounds, options.modes, Path(scratch, "handover.npz"))


if __name__ == "__main__":
    workers: dict[str, Any] = {"ours": ours, "theirs": theirs}
    if sys.argv[1:] and sys.argv[1] in workers:
        print(json.dumps(workers[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
