"""How fast users' pictures load, and how training scales past memory. Needs Linux and PyTorch.

    python benchmarks/loading.py [--quick] [--only=photos|scale]

Every figure comes from a fresh process. The full size needs 15 GB free in $TMPDIR.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SIDE = 224
RECORD_PIXELS = 64 * 64 * 3

# Each prints the seconds after its imports, so that PyTorch's slow import does not count.
OURS = f"""
import sys, time
from cifar_jax.config import default_config
from cifar_jax.data.loading import load_dataset
data = default_config().data
data.update(source=sys.argv[1], image_size={SIDE})
start = time.perf_counter()
for split in load_dataset(data).splits.values():
    split.images()
print(time.perf_counter() - start)
"""
PYTORCH = f"""
import glob, os, sys, time
import numpy as np, torch
from PIL import Image

def batch(paths):
    images = [Image.open(path) for path in paths]
    for image in images if sys.argv[2] == "draft" else []:
        image.draft("RGB", ({SIDE}, {SIDE}))
    sized = [image.convert("RGB").resize(({SIDE}, {SIDE}), Image.BILINEAR) for image in images]
    return torch.from_numpy(np.stack(sized))

start = time.perf_counter()
paths, cores = glob.glob(sys.argv[1] + "/*/*.jpg"), len(os.sched_getaffinity(0))
list(torch.utils.data.DataLoader(paths, 4, num_workers=cores, collate_fn=batch,
                                 multiprocessing_context="fork"))
print(time.perf_counter() - start)
"""
TINY_MODEL = """
from cifar_jax.config import default_config

def get_config():
    config = default_config()
    config.model.name, config.train.epochs, config.train.batch_size = "ioc", 1, 256
    return config
"""


def write_photos(folder: Path, count: int) -> float:
    """12-megapixel JPEGs as heavy as a phone's: shapes with grain on top. Gives their mean MB."""
    random = np.random.default_rng(0)
    grain = random.normal(24, 6, (3000, 4000, 1)).clip(0, 48).astype(np.uint8)
    for number in range(count):
        shapes = Image.fromarray(random.integers(0, 200, (30, 40, 3), np.uint8))
        pixels = np.asarray(shapes.resize((4000, 3000), Image.Resampling.BILINEAR)) + grain
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "ab"[number % 2] / f"{number}.jpg", quality=85)
    return sum(path.stat().st_size for path in folder.glob("*/*")) / count / 1e6


def write_records(path: Path, count: int) -> None:
    """Noise whose brightness tells the class."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for _ in range(count // 1000):
            labels = random.integers(0, 4, (1000, 1), np.uint8)
            pixels = random.integers(0, 128, (1000, RECORD_PIXELS), np.uint8) + 32 * labels
            file.write(np.hstack([pixels, labels]).tobytes())


def run(*arguments: object) -> tuple[str, float, int]:
    """A Python process's output, wall seconds, and peak anonymous bytes with its children's."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=errors)
        while process.poll() is None:
            try:
                usage = [each.memory_info() for each in [process, *process.children(True)]]
                peak = max(peak, sum(memory.rss - memory.shared for memory in usage))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return output.read(), seconds, peak


def photos(home: Path, count: int) -> None:
    megabytes = write_photos(home / "photos", count)
    print(f"{count} JPEGs of 4000 x 3000, {megabytes:.1f} MB each, to {SIDE} x {SIDE}")
    ours = float(run("-c", OURS, home / "photos")[0])
    print(f"  first pass                         {count / ours:7.1f} images/s")
    for mode, name in (("plain", "Pillow"), ("draft", "Pillow's draft")):
        theirs = float(run("-c", PYTORCH, home / "photos", mode)[0])
        rate = f"{count / theirs:7.1f} images/s; ours is {theirs / ours:.2f} times as fast"
        print(f"  DataLoader with {name:18} {rate}")
    print(f"  second start, with Python's own    {run('-c', OURS, home / 'photos')[1]:7.2f} s")


def scale(home: Path, counts: tuple[int, int]) -> None:
    print("One epoch of `train` on 64 x 64 records, with decoding, testing and the report")
    (recipe := home / "tiny.py").write_text(TINY_MODEL)
    for count in counts:
        write_records(source := home / "records.dat", count)
        options = f"--config={recipe}", f"--config.data.source={source}"
        _, seconds, peak = run("-m", "cifar_jax", "train", *options, f"--workdir={home}/{count}")
        pixels = count * RECORD_PIXELS
        print(
            f"  {count:7,} images: {seconds:6.1f} s ({1e6 * seconds / count:.0f} microseconds "
            f"each); anonymous memory {peak / 1e9:.2f} GB, {peak / pixels:.0%} of the pixels"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a rehearsal, too small to judge by")
    parser.add_argument("--only", choices=("photos", "scale"))
    args = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_CACHE_HOME"] = f"{home}/cache"
        if args.only != "scale":
            photos(Path(home), 16 if args.quick else 200)
        if args.only != "photos":
            scale(Path(home), (1000, 5000) if args.quick else (50_000, 500_000))


if __name__ == "__main__":
    main()
