"""Would training on mirror images teach wrong labels? `augment.flip=auto` asks this."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cifar_jax.data.dataset import Split
from cifar_jax.data.images.decoding import decode

SAMPLE = 1200  # images
SIDE, PATCH, FILTERS = 20, 5, 48
MIN_LOSS = 0.25  # of the right answers
MIN_DEVIATIONS = 3.0


def mirror_is_safe(train: Split) -> bool:
    """False if a quick classifier of these images does clearly worse on their mirror images.

    It has not seen the image that it is asked about, nor any mirror image. So if mirroring keeps
    the class, it should lose as many right answers as it gains, overall and in each class.
    """
    sample = train.take(_even_sample(train.labels))
    _, labels = np.unique(sample.labels, return_inverse=True)
    images = np.stack(
        [decode(sample.store[row], (SIDE, SIDE, 1), "stretch") for row in sample.rows]
    )
    images = images[..., 0].astype(np.float32)
    right, right_mirrored = _left_out_answers(images, labels) == labels

    def count(mask: np.ndarray) -> np.ndarray:
        return np.append(np.bincount(labels, mask), mask.sum())

    lost, gained = count(right & ~right_mirrored), count(~right & right_mirrored)
    is_large = lost - gained > MIN_LOSS * count(right)
    is_sure = lost - gained > MIN_DEVIATIONS * np.sqrt(lost + gained)  # McNemar's test
    return not (is_large & is_sure).any()


def _even_sample(labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels)
    most = max(SAMPLE // len(classes), 20)
    shuffled = np.random.RandomState(0).permutation(len(labels))
    chosen = [shuffled[labels[shuffled] == label][:most] for label in classes[: 4 * SAMPLE // most]]
    return np.sort(np.concatenate(chosen))


def _features(images: np.ndarray) -> np.ndarray:
    """Random filters, rectified; pooled over the image for shapes, over quarters for places."""
    filters = np.random.RandomState(0).standard_normal((PATCH * PATCH, FILTERS)).astype(np.float32)
    filters -= filters.mean(axis=0)  # blind to brightness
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


def _left_out_answers(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each image and for its mirror image, the answer of a ridge fit to all the others."""
    plain, mirrored = _features(images), _features(images[:, :, ::-1])
    both = np.concatenate([plain, mirrored])
    views = (both - both.mean(axis=0)) / (both.std(axis=0) + 1e-6)
    views = np.c_[views, np.ones(len(views))].reshape(2, len(labels), -1)
    x, y = views[0], np.eye(labels.max() + 1)[labels]
    solved = np.linalg.solve(x.T @ x + 30 * np.eye(x.shape[1]), x.T).T
    scores = views @ (solved.T @ y)
    # Leaving one image out changes the fit by a known step of rank one, so one fit serves all.
    pulls = (views * solved).sum(axis=2, keepdims=True)
    return (scores - pulls * (y - scores[0]) / (1 - pulls[0])).argmax(axis=2)
