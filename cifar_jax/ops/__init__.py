"""How convolution, normalisation and pooling are lowered on each back end.

Accelerators use XLA's own operations. On a CPU those are slow, above all their gradients, so each
has a tuned lowering with the same values. `settings(reference=True)` turns the tuned ones off.
"""

from cifar_jax.ops.context import Settings, current, image_keys, settings
from cifar_jax.ops.convolution import conv, dense
from cifar_jax.ops.normalization import batch_norm
from cifar_jax.ops.pooling import max_pool

__all__ = [
    "Settings",
    "batch_norm",
    "conv",
    "current",
    "dense",
    "image_keys",
    "max_pool",
    "settings",
]
