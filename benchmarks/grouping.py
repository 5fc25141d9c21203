"""What finding the groups costs, how that grows, and how many copies it finds.

    python -m benchmarks.grouping [--parts found cost] [--counts N ...]

The scenes are CIFAR-10's. Each cost is measured in a fresh process that is held to one core.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from cifar_jax.config import default_config
from cifar_jax.data.images.decoded import Decoded
from cifar_jax.data.images.signatures import SIDE, thumbnail, thumbnails_of
from cifar_jax.data.images.store import Store
from cifar_jax.data.sources.cifar import read_named
from cifar_jax.data.sources.source import Part
from cifar_jax.data.splits.groups import find_groups, gather_evidence

LARGE = 128
random = np.random.default_rng(0)
Change = Callable[[Image.Image], Image.Image]


def shaken(picture: Image.Image, share: float) -> Image.Image:
    reach = round(LARGE * share)
    x, y = random.integers(0, reach + 1, 2).tolist()
    return picture.resize((LARGE + reach,) * 2).crop((x, y, x + LARGE, y + LARGE))


def relit(picture: Image.Image) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(random.uniform(0.7, 1.3))


def rotated(picture: Image.Image, degrees: float) -> Image.Image:
    return picture.rotate(random.uniform(-degrees, degrees), Image.Resampling.BILINEAR)


def zoomed(picture: Image.Image, share: float) -> Image.Image:
    side = LARGE * (1 - random.uniform(0, share))
    x, y = random.uniform(0, LARGE - side, 2).tolist()
    return picture.resize(picture.size, box=(x, y, x + side, y + side))


CHANGES: dict[str, Change] = {
    "Mirrored or turned": lambda p: p.transpose(Image.Transpose(int(random.integers(7)))),
    "Shaken by up to 6%": lambda p: shaken(p, 0.06),
    "By up to 12%, in changing light": lambda p: relit(shaken(p, 0.12)),
    "Rotated by up to 3 degrees": lambda p: rotated(p, 3),
    "By up to 15": lambda p: rotated(p, 15),
    "Zoomed by up to 20%": lambda p: zoomed(p, 0.2),
}


def groups_of(thumbnails: np.ndarray) -> np.ndarray:
    """By default settings, for pictures whose names say nothing."""
    count = len(thumbnails)
    labels, nothing = np.arange(count) % 10, np.zeros(count, np.int64)
    paths = np.array([f"{label}/IMG_{number}.jpg" for number, label in enumerate(labels)])
    hashes = random.integers(1, 2**63, count).astype(np.uint64)
    store = Store(thumbnails, hashes, nothing, nothing, nothing, thumbnails, {})
    decoded = Decoded(Part(thumbnails, labels, "", paths), store)
    return find_groups(gather_evidence(decoded, labels, default_config().data), labels).groups


def found(images: np.ndarray, strangers: np.ndarray) -> None:
    def copy(image: np.ndarray, change: Change) -> np.ndarray:
        large = Image.fromarray(image).resize((LARGE, LARGE), Image.Resampling.BICUBIC)
        change(large).save(content := io.BytesIO(), "jpeg", quality=85)
        return thumbnail(Image.open(content))

    print("| Four copies of each of 200 scenes | Scenes found whole | Among 50,000 others |")
    made = [
        np.array([copy(image, change) for image in scenes for _ in range(4)])
        for scenes, change in zip(
            images[:1200].reshape(6, 200, 32, 32, 3), CHANGES.values(), strict=True
        )
    ]

    def whole(thumbnails: np.ndarray, copies: int) -> np.ndarray:
        order = random.permutation(len(thumbnails))  # so that no copy follows another by name
        groups = groups_of(thumbnails[order])[np.argsort(order)][:copies]
        return np.ptp(groups.reshape(-1, 200, 4), axis=2) == 0

    crowded = whole(np.concatenate([*made, thumbnails_of(strangers)]), 4800)
    for name, copies, among in zip(CHANGES, made, crowded, strict=True):
        print(f"| {name} | {whole(copies, 800).mean():.1%} | {among.mean():.1%} |")


def write_pictures(path: Path, images: np.ndarray, count: int, burst: int) -> None:
    """Blends of two scenes, so that there can be any number; each in so many shifted frames."""
    scenes = thumbnails_of(images)
    with path.open("wb") as file:
        for _ in range(count // (1000 * burst)):
            first, second = scenes[random.integers(len(scenes), size=(2, 1000))]
            blends = np.pad(first // 2 + second // 2, ((0, 0), (2, 2), (2, 2)), "reflect")
            shifts = random.permutation(25)[:burst]
            frames = [
                blends[:, y : y + SIDE, x : x + SIDE]
                for y, x in zip(*divmod(shifts, 5), strict=True)
            ]
            file.write(np.stack(frames, axis=1).tobytes())


def measure(path: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    thumbnails = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, SIDE, SIDE)
    started = time.process_time()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:  # an empty cache
        groups_of(thumbnails)
    each = 1000 * (time.process_time() - started) / len(thumbnails)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    print(f"{each:.2f} ms a picture; {peak:.2f} GB at most, the mapped thumbnails included")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["found", "cost"])
    parser.add_argument("--counts", nargs="+", type=int, default=[50_000, 500_000])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(args.measure)
    cifar = read_named("cifar10").parts
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_CACHE_HOME"] = home
        if "found" in args.parts:
            found(cifar["test"].pictures, cifar["train"].pictures)
        for count in args.counts if "cost" in args.parts else ():
            for burst in (1, 5):
                write_pictures(
                    path := Path(home, "thumbnails"), cifar["train"].pictures, count, burst
                )
                print(f"{count:,} pictures in bursts of {burst}: ", end="", flush=True)
                command = [sys.executable, "-m", "benchmarks.grouping", f"--measure={path}"]
                subprocess.run(command, check=True)
    return None


if __name__ == "__main__":
    main()
