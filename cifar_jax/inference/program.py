"""A network's forward pass as pure functions of its weights and of pixels from 0 to 255."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

Weights = dict[str, Any]  # by path, such as `params/stem/conv/kernel` or `preprocessing/mean`


class Program(NamedTuple):
    logits: Callable[[Weights, Array], Array]
    # The last feature map, and the gradient there of each image's chosen logit. None without one.
    feature_gradients: Callable[[Weights, Array, Array], tuple[Array, Array]] | None
