"""Where in an image the evidence for a class lies. Each map runs from 0 to 1."""

import itertools
import math
from collections.abc import Callable

import numpy as np

PATCH_SHARE = 1 / 4  # of each side
OVERLAP = 3  # about so many patches cover each pixel, along each side


def grad_cam(feature_map: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """What each place of a (height, width, channels) map adds to the class's logit.

    Under a head that averages over places, this is exactly Grad-CAM (Selvaraju et al., 2017). That
    averages the gradient too, and so points to the wrong place under a head that flattens the map.
    Here each place keeps its own gradient, as in HiResCAM (Draelos and Carin, 2020).
    """
    return _scaled((feature_map * gradient).sum(axis=-1))


def occlusion(
    logits: Callable[[np.ndarray], np.ndarray], image: np.ndarray, target: int
) -> np.ndarray:
    """How much the class loses when each part is painted the image's mean colour.

    Zeiler and Fergus, 2014. The loss is in log-odds: a probability of 99.99% would barely move.
    """
    patches = list(itertools.product(*map(_spans, image.shape[:2])))
    variants = np.repeat(image[None], 1 + len(patches), axis=0)
    colour = image.mean(axis=(0, 1)).round()
    for variant, patch in zip(variants[1:], patches, strict=True):
        variant[patch] = colour
    scores = logits(variants)
    odds = scores[:, target] - np.logaddexp.reduce(np.delete(scores, target, axis=1), axis=1)
    heat = np.zeros(image.shape[:2])
    for patch, loss in zip(patches, odds[0] - odds[1:], strict=True):
        heat[patch] += loss
    return _scaled(heat)


def occlusion_passes(height: int, width: int) -> int:
    """How many images `occlusion` sends through the model for one picture."""
    return 1 + len(_spans(height)) * len(_spans(width))


def _spans(side: int) -> list[slice]:
    """Patches hang over the edges, so that a corner is hidden as often as the centre."""
    stride = max(1, round(side * PATCH_SHARE / OVERLAP))
    length = stride * math.ceil(side * PATCH_SHARE / stride)
    return [slice(max(start, 0), start + length) for start in range(stride - length, side, stride)]


def _scaled(heat: np.ndarray) -> np.ndarray:
    """Only evidence for the class is kept, not evidence against it."""
    heat = np.maximum(heat, 0)
    return heat / (heat.max() or 1)
