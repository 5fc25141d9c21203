"""The mean and deviation, in pixel values, that images are standardised by."""

import numpy as np

from cifar_jax.data.dataset import Split

IMAGENET = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255
EXACT_IMAGES = 256  # float32 sums this many squared bytes without rounding


def pixel_statistics(train: Split, method: str) -> dict[str, np.ndarray]:
    mean: np.ndarray
    if method == "symmetric":
        mean = deviation = np.array([127.5])
    elif method == "imagenet":
        grey = train.store.shape[-1] == 1
        mean, deviation = (part.mean(keepdims=True) if grey else part for part in IMAGENET)
    else:
        moments = _moments(train)
        mean, mean_square = moments.mean(axis=(1, 2)) if method == "channel" else moments
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        deviation[deviation < 1e-4] = 255  # a constant pixel: 1, on the scale of 0 to 1
    return {"mean": mean.astype(np.float32), "std": deviation.astype(np.float32)}


def _moments(split: Split) -> np.ndarray:
    """Each pixel's mean and mean square, read in pieces and in the store's order."""
    sums = np.zeros((2, *split.store.shape[1:]))
    rows = np.sort(split.rows)
    step = max(1, min(EXACT_IMAGES, 2**20 // sums[0].size))
    for start in range(0, len(rows), step):
        images = split.store[rows[start : start + step]].astype(np.float32)
        sums[0] += images.sum(axis=0)
        sums[1] += np.square(images, out=images).sum(axis=0)
    return sums / len(rows)
