"""Files of fixed-length records: the pixels in height-width-channel order, then a label byte."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cifar_jax.data.sources.listing import stamp
from cifar_jax.data.sources.source import Part, Source
from cifar_jax.errors import InputError

SUFFIXES = ("dat", "bin")


def read(root: Path, files: Mapping[str, str], shape: Sequence[int]) -> Source:
    """`files` has one path under `root` for each split."""
    if shape[2] not in (1, 3):
        raise InputError("data.record_shape is height,width,channels, with 1 or 3 channels")
    parts = {split: _part(root / file, shape) for split, file in files.items()}
    described = " x ".join(map(str, shape))
    return Source(parts, layout=f"records of {described} in {', '.join(files.values())}")


def _part(path: Path, shape: Sequence[int]) -> Part:
    size = math.prod(shape) + 1
    version = "-".join([stamp([path.resolve()]), *map(str, shape)])
    try:
        if not (length := path.stat().st_size) or length % size:
            raise InputError(
                f"{path} has {length:,} bytes, which is not one or more whole records of {size:,}; "
                "it is cut short, or data.record_shape must be set to its height,width,channels"
            )
        records = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, size)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return Part(records[:, :-1].reshape(-1, *shape), records[:, -1].astype(int), version)
