"""The pretrained families, against timm's own features."""

import os
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict

from cifar_jax.models import calling, pretrained


def features_of(found, pixels):
    """The input of the layer `head`."""

    def skip_head(call, args, kwargs, context):
        return args[0] if context.module.path == ("head",) else call(*args, **kwargs)

    def features(variables, images):
        with nn.intercept_methods(skip_head):
            return calling.infer(found.family.network(1, **found.args), variables, images)

    mean, std = np.float32(found.statistics)
    return jax.jit(features)(unflatten_dict(found.weights, sep="/"), (pixels - mean) / std)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit_small_patch14_dinov2.lvd142m", "168x168"),
        ("vit_small_patch14_dinov2.lvd142m", "112x154"),
        ("convnext_tiny.fb_in22k", "128x160"),
        ("mobilenetv4_conv_small.e2400_r224_in1k", "128x160"),
    ],
)
def test_features_match_timms(name, size):
    path = Path(os.environ.get("CIFAR_JAX_DATA", ""), "timm-features.npz")
    if not path.is_file():
        pytest.skip("CIFAR_JAX_DATA has no timm-features.npz")
    stored, found = np.load(path), pretrained.read(pretrained.download(f"timm/{name}"))
    expected = stored[f"{name}:{size}"]
    error = np.abs(features_of(found, stored[f"pixels:{size}"]) - expected).max() / expected.std()
    print(f"{name} at {size}: the largest error is {error:.1e} of the deviation")
    assert error < 1e-3
    assert found.origin.architecture == name.partition(".")[0]
    assert len(found.origin.revision) == 40
