"""onnxruntime's images per second on one of our exports, in its best batch size and singly.

python -m benchmarks.onnx_rates FILE BATCH
"""

import sys

import numpy as np
import onnxruntime

from benchmarks.measuring import rate_of


def main(file: str, batch: str) -> None:
    session = onnxruntime.InferenceSession(file)
    (pixels,) = session.get_inputs()
    images = np.random.default_rng(0).integers(0, 256, (int(batch), *pixels.shape[1:]), np.uint8)
    large, small, single = (
        rate_of(lambda some: session.run(None, {pixels.name: some}), images[:count])
        for count in (len(images), len(images) // 8, 1)
    )
    print([max(large, small, single), single])


if __name__ == "__main__":
    main(*sys.argv[1:])
