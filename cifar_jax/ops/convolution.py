"""Convolution, and the rule that picks its lowering.

The rule looks at shapes alone. Timing the candidates would make results differ between runs.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from cifar_jax.ops.context import by_platform, current
from cifar_jax.ops.patches import Patches
from cifar_jax.ops.pooling import reference_max_pool, tuned_max_pool
from cifar_jax.ops.products import Factoring, convolve
from cifar_jax.ops.windows import Pair
from cifar_jax.ops.winograd import Winograd

NARROW = 16  # with fewer input channels, Winograd's passes cost more than its products save
LARGE = 2**16  # weights of a dense layer
SHORT = 32  # a product over fewer terms than this gains nothing from bfloat16


def conv(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "kh kw inputs outputs"],
    strides: Pair = (1, 1),
    padding: tuple[Pair, Pair] = ((1, 1), (1, 1)),
    pool: bool = False,
) -> Float[Array, "batch new_height new_width outputs"]:
    """Cross-correlation with zero padding; with `pool`, a 2 x 2 max-pool of it in the same pass."""
    settings = current()
    dtype = jnp.bfloat16 if settings.half_activations else jnp.result_type(x, kernel)

    def native(x: Array, kernel: Array) -> Array:
        x, kernel = x.astype(dtype), kernel.astype(dtype)
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)
        return reference_max_pool(y) if pool else y

    def tuned(x: Array, kernel: Array) -> Array:
        wide = jnp.promote_types(dtype, jnp.float32)
        x, kernel = x.astype(wide), kernel.astype(wide)
        factoring = _factoring(x, kernel, strides, padding, settings.precision)
        then: Callable[[Array], Array] = tuned_max_pool if pool else _unchanged
        return convolve(x, kernel, factoring, settings.chunked, then).astype(dtype)

    y = by_platform(x, kernel, cpu=tuned, default=native)
    return y.astype(jnp.result_type(x, kernel)) if settings.keep_dtypes else y


def dense(x: Float[Array, "batch inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """`x @ kernel`. A CPU trains a large one as a 1 x 1 convolution, for the faster gradient."""
    if x.ndim != 2 or kernel.size < LARGE or not current().training:
        return x @ kernel

    def tuned(x: Array, kernel: Array) -> Array:
        y = conv(x[:, None, None], kernel[None, None], padding=((0, 0), (0, 0)))
        return y[:, 0, 0].astype(jnp.result_type(x, kernel))

    return by_platform(x, kernel, cpu=tuned, default=jnp.matmul)


def _factoring(
    x: Array, kernel: Array, strides: Pair, padding: tuple[Pair, Pair], precision: str
) -> Factoring:
    _, height, width, inputs = x.shape
    window = (kernel.shape[0], kernel.shape[1])
    gains = inputs * window[0] * window[1] >= SHORT
    half = precision == "bfloat16" or (precision == "auto" and gains)
    dtype = jnp.bfloat16 if half else x.dtype
    if (window, strides, padding) == ((3, 3), (1, 1), ((1, 1), (1, 1))) and inputs >= NARROW:
        return Winograd(height, width, dtype)
    return Patches(height, width, window, strides, padding, dtype)


def _unchanged(x: Array) -> Array:
    return x
