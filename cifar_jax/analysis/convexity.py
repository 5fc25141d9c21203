"""Whether a network's logits are convex in its input, checked from its weights and its outputs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cifar_jax.runs.records import ConvexityCheck

PAIRS, PAIRS_AT_ONCE = 512, 32
ROUNDING = 1e-4  # what float32 may err by, as a share of the largest logit


def check_convexity(
    logits: Callable[[Any], Any],
    images: np.ndarray,
    held: Iterable[np.ndarray],
    constrained: bool = True,
) -> ConvexityCheck:
    """Check that no `held` weight is negative, and Jensen's inequality between pairs of images.

    `constrained` is only recorded: it says whether the network is meant to pass.
    """
    weights = np.concatenate([np.zeros(0), *map(np.ravel, held)])
    gaps = jensen_gaps(logits, images)
    negative, violations = int((weights < 0).sum()), int((gaps > ROUNDING).sum())
    return ConvexityCheck(
        constrained=constrained,
        passed=not negative and not violations,
        weights=len(weights),
        negative_weights=negative,
        pairs=len(gaps),
        inequalities=gaps.size,
        violations=violations,
        largest_gap=float(gaps.max()),
    )


def jensen_gaps(logits: Callable[[Any], Any], images: np.ndarray) -> np.ndarray:
    """f(ta + (1 - t)b) - t f(a) - (1 - t) f(b) for each pair and class. Convexity keeps it <= 0.

    It is given as a share of the pair's largest logit, since rounding errors grow with that.
    """
    rng, gaps = np.random.default_rng(0), []
    for _ in range(PAIRS // PAIRS_AT_ONCE):
        first = rng.integers(len(images), size=PAIRS_AT_ONCE)
        second = (first + rng.integers(1, max(len(images), 2), PAIRS_AT_ONCE)) % len(images)
        a, b = images[first].astype(np.float32), images[second].astype(np.float32)
        t = rng.uniform(0.05, 0.95, (PAIRS_AT_ONCE, 1)).astype(np.float32)
        between = b + t[..., None, None] * (a - b)
        ends_and_middle = np.array([logits(batch) for batch in (a, b, between)], np.float64)
        at_a, at_b, at_between = ends_and_middle
        size = np.abs(ends_and_middle).max(axis=(0, 2))[:, None]
        gaps.append((at_between - t * at_a - (1 - t) * at_b) / np.maximum(size, 1))
    return np.concatenate(gaps)
