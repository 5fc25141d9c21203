"""PyTorch's images per second in each mode, as one line of JSON.

    python -m benchmarks.torch_rates train|infer NETWORK H,W,C CLASSES BATCH MODE...

The input is in memory and not augmented, and compiling is not timed: all three favour PyTorch.
"""

import ctypes
import json
import platform
import sys

import torch
from torch import nn
from torch._inductor import config as inductor

from benchmarks.measuring import median_seconds
from benchmarks.torch_networks import MODELS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HAS_BF16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


def rate(
    mode: str, training: bool, name: str, shape: tuple[int, ...], classes: int, batch: int
) -> float:
    """`eager`, or `channels_last` and on top of that `compiled`, `bf16` or `compiled_bf16`."""
    tuned = mode != "eager"
    if tuned and platform.libc_ver()[0] == "glibc":  # keep freed memory, as we do
        ctypes.CDLL(None).mallopt(-4, 0)
        ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
    model = nn.Sequential(*MODELS[name](shape, classes)).to(DEVICE).train(training)
    images = torch.randn(batch, *shape, device=DEVICE)
    labels = torch.randint(classes, (batch,), device=DEVICE)
    if tuned and name != "ioc":
        model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        images = images.contiguous(memory_format=torch.channels_last)
    kind = torch.optim.SGD if name == "ioc" else torch.optim.AdamW
    optimizer = kind([p for p in model.parameters() if p.requires_grad], 1e-3, fused=tuned or None)
    compile_mode = "reduce-overhead" if DEVICE == "cuda" else "default"
    inductor.freezing = not training  # so that BatchNorm is folded, and the weights are packed
    forward = torch.compile(model, mode=compile_mode) if "compiled" in mode else model
    steps = 50 if DEVICE == "cuda" else 1  # a GPU runs ahead of Python, so wait for it seldom

    def block() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, "bf16" in mode):
                loss = nn.functional.cross_entropy(forward(images), labels)
            if training:
                loss.backward()
                optimizer.step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    with torch.set_grad_enabled(training):
        block()
        return steps * batch / median_seconds(block)


def main(job: str, name: str, shape: str, classes: str, batch: str, *modes: str) -> None:
    torch.backends.cudnn.benchmark = True
    height, width, channels = map(int, shape.split(","))
    arguments = job == "train", name, (channels, height, width), int(classes), int(batch)
    print(
        json.dumps(
            {mode: rate(mode, *arguments) for mode in modes if HAS_BF16 or "bf16" not in mode}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
