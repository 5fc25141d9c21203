"""The pretrained families, against timm's own features and against PyTorch."""

import json
import os
from pathlib import Path

import flax.linen as nn
import huggingface_hub.constants
import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from safetensors.numpy import save_file

from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.models import calling, pretrained
from cifar_jax.models.pretrained import timm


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


def in_timms_names(theirs):
    """Give PyTorch's own Transformer random weights, and return them as timm names them."""
    names = {
        "self_attn.in_proj_": "attn.qkv.",
        "self_attn.out_proj": "attn.proj",
        "linear": "mlp.fc",
    }
    tensors = {}
    for name, tensor in theirs.state_dict().items():
        for old, new in names.items():
            name = name.replace(old, new)
        tensors[name.replace("layers.", "blocks.")] = tensor.normal_(0, 0.2).numpy()
    return tensors


@pytest.mark.parametrize("registers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_plain_vit_matches_pytorchs_transformer(registers, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(128, 2, 512, 0, "gelu", 1e-6, True, True)
    encoder = torch.nn.TransformerEncoder(layer, 2, torch.nn.LayerNorm(128, 1e-6), False)
    kernel, bias, token = torch.randn(128, 3, 4, 4) / 7, torch.randn(128), torch.randn(1, 1, 128)
    positions, extra = torch.randn(1, 9 + (not registers), 128), torch.randn(1, registers, 128)
    given = {"cls_token": token, "pos_embed": positions}
    given |= {"reg_token": extra} if registers else {}
    given |= {"patch_embed.proj.weight": kernel, "patch_embed.proj.bias": bias}
    tensors = in_timms_names(encoder) | {name: t.numpy() for name, t in given.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"architecture": "vit_tiny_patch16_224", "mean": [0] * 3, "std": [1 / 255] * 3}
    (tmp_path / "config.json").write_text(json.dumps(config))

    images = torch.randn(2, 3, 12, 12)
    patches = torch.conv2d(images, kernel, bias, 4).flatten(2).mT + positions[:, -9:]
    first = torch.cat([token, extra], 1) if registers else token + positions[:, :1]
    expected = encoder(torch.cat([first.expand(2, -1, -1), patches], 1))[:, 0].detach()
    found = pretrained.read(tmp_path / "model.safetensors")
    ours = features_of(found, images.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(ours, expected, atol=2e-5)

    save_file(tensors | {"norm_pre.weight": bias.numpy()}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"Vision Transformer: 'norm_pre\.weight'"):
        pretrained.read(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("in_config", "on_card", "licence"),
    [
        ("mit", "mit", "mit"),
        ("mit", None, "mit"),
        (None, "mit", "mit"),
        (None, None, None),
        ("gpl", "mit", "mit by its model card, but gpl by its config.json"),
    ],
)
def test_the_origin_comes_from_the_files_in_the_hubs_cache(in_config, on_card, licence, tmp_path):
    (folder := tmp_path / "snapshots" / "abc123").mkdir(parents=True)
    described = {"license": in_config, "interpolation": "bilinear"}
    config = {"architecture": "convnext_tiny", "pretrained_cfg": described}
    (folder / "config.json").write_text(json.dumps(config))
    if on_card:
        (folder / "README.md").write_text(f"---\nlicense: {on_card}\n---\n")
    origin = timm.read_config(folder / "model.safetensors").origin()
    assert origin == timm.Origin("convnext_tiny", "abc123", licence, "bilinear")


def test_without_a_network_one_error_gives_both_ways_on(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    name = "timm/convnext_tiny.fb_in22k"
    file = f"https://huggingface.co/{name}/resolve/main/model.safetensors"
    with pytest.raises(CifarJaxError, match=f"(?s){file}.*init_from=FOLDER.*--config=scratch"):
        pretrained.download(name)
