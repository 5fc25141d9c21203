"""Download a file whose size and SHA-256 are known."""

import hashlib
import http.client
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from cifar_jax.console import notice, progress
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import atomic_path

TIMEOUT_SECONDS = 30


def download(url: str, path: Path, size: int, sha256: str) -> None:
    """`path` appears only once it is known to be right."""
    notice(f"downloading {url} ({size / 1e6:.0f} MB) to {path.parent}")
    advice = f"try again, set CIFAR_JAX_MIRROR to a mirror, or put {path.name} in {path.parent}"
    digest, received = hashlib.sha256(), 0
    with (
        atomic_path(path) as scratch,
        scratch.open("wb") as file,
        progress(total=size, desc="downloading", unit="B", unit_scale=True) as bar,
    ):
        for block in _blocks(url, advice):
            if (received := received + len(block)) > size:
                break
            file.write(block)
            digest.update(block)
            bar.update(len(block))
        if received < size:
            raise CifarJaxError(f"{url} ended after {received:,} of {size:,} bytes; {advice}")
        if received > size or digest.hexdigest() != sha256:
            raise CifarJaxError(f"{url} does not have the published SHA-256; {advice}")


def _blocks(url: str, advice: str) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            while block := response.read(1 << 16):
                yield block
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CifarJaxError(f"cannot download {url} ({error}); {advice}") from error
