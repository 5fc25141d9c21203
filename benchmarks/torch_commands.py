"""What a PyTorch user writes in place of `predict` and `evaluate`, for `resnet`.

python -m benchmarks.torch_commands save|predict|evaluate WEIGHTS [PICTURE | FOLDER | NPZ]
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.torch_networks import resnet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 128


def decode(paths: list[Path]) -> torch.Tensor:
    return torch.from_numpy(
        np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    )


@torch.inference_mode()
def main(job: str, weights: str, source: str = "") -> None:
    model = torch.nn.Sequential(*resnet((3, 32, 32), 10)).eval().to(DEVICE)
    if job == "save":
        torch.save(model.state_dict(), weights)
        return
    model.load_state_dict(torch.load(weights, weights_only=True))

    def chances(pixels: torch.Tensor) -> torch.Tensor:
        # The permutation leaves the images channels-last, which is PyTorch's faster layout.
        return model((pixels.to(DEVICE).permute(0, 3, 1, 2) - 120.0) / 60).softmax(dim=1).cpu()

    if job == "evaluate":
        data = np.load(source)
        batches = torch.from_numpy(data["x_test"]).split(BATCH)
        print((torch.cat([chances(x) for x in batches]).argmax(1).numpy() == data["y_test"]).mean())
        return
    paths = sorted(Path(source).iterdir()) if Path(source).is_dir() else [Path(source)]
    workers = 0 if len(paths) <= BATCH else max((os.cpu_count() or 1) // 2, 1)
    loader = torch.utils.data.DataLoader(paths, BATCH, num_workers=workers, collate_fn=decode)  # type: ignore
    confidences, classes = torch.cat([chances(pixels) for pixels in loader]).max(dim=1)
    for row in zip(paths, classes.tolist(), confidences.tolist(), strict=True):
        print(*row)


if __name__ == "__main__":
    main(*sys.argv[1:])
