"""Decide `augment.flip=auto`: would training on mirror images teach the wrong labels?"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cifar_jax.data.dataset import Split
from cifar_jax.data.images.decoding import decode

SAMPLE = 1200  # images
SIDE, PATCH, FILTERS = 20, 5, 48  # the images' side, and the size and number of random filters
# Flips are unsafe if they lose this share of the correct answers, by this many standard deviations.
MIN_LOSS = 0.25
MIN_DEVIATIONS = 3.0


def mirror_is_safe(train: Split) -> bool:
    """Return False if a quick classifier does clearly worse on the mirrored images.

    The classifier has seen neither the image that it is asked about nor any mirror image. So if
    mirroring keeps the class, it should lose as many correct answers as it gains, both overall and
    in each class.
    """
    sample = train.take(_balanced_sample(train.labels))
    _, labels = np.unique(sample.labels, return_inverse=True)
    images = np.stack(
        [decode(sample.store[row], (SIDE, SIDE, 1), "stretch") for row in sample.rows]
    )
    images = images[..., 0].astype(np.float32)
    right, right_mirrored = _leave_one_out_predictions(images, labels) == labels

    def count(mask: np.ndarray) -> np.ndarray:
        return np.append(np.bincount(labels, mask), mask.sum())

    lost, gained = count(right & ~right_mirrored), count(~right & right_mirrored)
    is_large = lost - gained > MIN_LOSS * count(right)
    is_significant = lost - gained > MIN_DEVIATIONS * np.sqrt(lost + gained)  # McNemar's test
    return not (is_large & is_significant).any()


def _balanced_sample(labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels)
    most = max(SAMPLE // len(classes), 20)
    shuffled = np.random.RandomState(0).permutation(len(labels))
    chosen = [shuffled[labels[shuffled] == label][:most] for label in classes[: 4 * SAMPLE // most]]
    return np.sort(np.concatenate(chosen))


def _features(images: np.ndarray) -> np.ndarray:
    """Apply random filters and a ReLU. Pool over the image for shape, and by quarter for layout."""
    filters = np.random.RandomState(0).standard_normal((PATCH * PATCH, FILTERS)).astype(np.float32)
    filters -= filters.mean(axis=0)  # A filter that sums to 0 ignores overall brightness.
    half = (SIDE - PATCH + 1) // 2
    features = []
    for block in np.array_split(images, -(-len(images) // 64)):
        patches = sliding_window_view(block, (PATCH, PATCH), (1, 2)).reshape(-1, PATCH * PATCH)
        maps = np.maximum(patches @ filters, 0).reshape(len(block), 2, half, 2, half, FILTERS)
        quarters = maps.sum(axis=2).sum(axis=3).reshape(len(block), -1)
        peaks = maps.reshape(len(block), -1, FILTERS).max(axis=1)
        pooled = [quarters, quarters.reshape(len(block), 4, -1).sum(axis=1), peaks]
        features.append(np.hstack([p / (p.mean(axis=1, keepdims=True) + 1e-3) for p in pooled]))
    return np.concatenate(features).astype(np.float64)


def _leave_one_out_predictions(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Classify each image and its mirror image by a ridge regression on all the other images."""
    plain, mirrored = _features(images), _features(images[:, :, ::-1])
    both = np.concatenate([plain, mirrored])
    views = (both - both.mean(axis=0)) / (both.std(axis=0) + 1e-6)
    views = np.c_[views, np.ones(len(views))].reshape(2, len(labels), -1)
    x, y = views[0], np.eye(labels.max() + 1)[labels]
    solved = np.linalg.solve(x.T @ x + 30 * np.eye(x.shape[1]), x.T).T
    scores = views @ (solved.T @ y)
    # Leaving one image out is a rank-one update (Sherman-Morrison), so one fit serves them all.
    leverage = (views * solved).sum(axis=2, keepdims=True)
    return (scores - leverage * (y - scores[0]) / (1 - leverage[0])).argmax(axis=2)
