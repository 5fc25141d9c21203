import jax
import numpy as np
import pytest

from cifar_jax.data.augment import resized


@pytest.mark.parametrize("size", [(5, 7), (9, 3), (1, 12)])
def test_it_agrees_with_jaxs_own(size):
    images = np.random.default_rng(0).random((2, 9, 12, 3), np.float32)
    expected = jax.image.resize(images, (2, *size, 3), "linear", antialias=False)
    np.testing.assert_allclose(
        jax.jit(resized, static_argnums=1)(images, size), expected, atol=1e-5
    )
