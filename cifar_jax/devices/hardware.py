"""What this machine has."""

import functools
import os
import platform
import re
from pathlib import Path

import jax


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def cores() -> int:
    """As many as XLA gives threads to."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("PJRT_NPROC") or allowed or 1)


def device_kind() -> str:
    if on_accelerator():
        return jax.devices()[0].device_kind
    return _cpu_info("model name") or platform.processor() or platform.machine()


def cpu_features() -> list[str]:
    return _cpu_info("flags|Features").split()


def gains_from_bfloat16() -> bool:
    if jax.default_backend() == "gpu":
        capability = getattr(jax.devices()[0], "compute_capability", "")  # "8.6", or AMD's "gfx90a"
        return not re.match(r"[0-7]\.", capability)
    return on_accelerator() or "avx512_bf16" in cpu_features()


@functools.cache
def _cpu_info(field: str) -> str:
    path = Path("/proc/cpuinfo")  # Linux only
    found = re.search(rf"^(?:{field})\s*: (.*)$", path.read_text() if path.exists() else "", re.M)
    return found[1] if found else ""
