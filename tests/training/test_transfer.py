"""Starting from a run of ours, or from timm's ResNets."""

import functools
import json
import zipfile

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file
from stepping import network_of

import cifar_jax
from cifar_jax.errors import InputError
from cifar_jax.inference.forward import weights_of
from cifar_jax.models import ResNet, calling, pretrained
from cifar_jax.models.pretrained import timm
from cifar_jax.models.pretrained.family import Family
from cifar_jax.training.starting_point import StartingPoint


def torch_resnet(tensors, images):
    """The ImageNet ResNet, straight from timm's names."""
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    w = {name: torch.from_numpy(array) for name, array in tensors.items()}

    def unit(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(
            x, *(w[f"{norm}.{leaf}"] for leaf in ("running_mean", "running_var", "weight", "bias"))
        )

    x = functional.max_pool2d(
        unit(torch.from_numpy(images).permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1
    )
    for block in sorted({name[:8] for name in w if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in w else (stride, 1)
        y = x
        for number, each in enumerate(strides, 1):
            y = unit(
                y if number == 1 else y.relu(), f"{block}.conv{number}", f"{block}.bn{number}", each
            )
        if f"{block}.downsample.0.weight" in w:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_pretrained_logits_match_pytorch(name):
    path = pretrained.download(name)
    found = pretrained.read(path)
    images = np.random.default_rng(0).standard_normal((2, 224, 161, 3), np.float32)
    ours = jax.jit(lambda w, x: calling.infer(ResNet(1000, **found.args), w, x))(
        unflatten_dict(found.weights, sep="/"), images
    )
    np.testing.assert_allclose(ours, torch_resnet(load_file(path), images), atol=5e-4)


@pytest.mark.slow
def test_finetune_from_a_local_file_with_a_frozen_body(configured, blobs_file, tmp_path):
    path = pretrained.download("timm/resnet18.a1_in1k")
    config = configured(
        "finetune",
        data__source=blobs_file,
        data__image_size=32,
        model__init_from=path,
        model__freeze="^(?!head/)",
        train__epochs=20,
    )
    run = cifar_jax.train(config, tmp_path)
    assert run.metrics["parameters"] == 512 * 3 + 3
    assert run.metrics["test"]["accuracy"] > 0.5
    trained = cifar_jax.load(run).model.weights
    for name, array in pretrained.read(path).weights.items():
        if name.startswith("params/st"):
            np.testing.assert_array_equal(trained[name], array)


def test_other_files_are_refused(configured, tmp_path):
    save_file({"blocks.0.attn.weight": np.ones(2)}, tmp_path / "vit.safetensors")
    with zipfile.ZipFile(tmp_path / "weights.pt", "w") as archive:  # as torch.save writes it
        archive.writestr("weights/data.pkl", "a pickle")
    for name, message in [
        ("vit.safetensors", "plain ResNet"),
        ("weights.pt", "not a safetensors"),
        ("typo", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            cifar_jax.train(configured("finetune", model__init_from=tmp_path / name))


def test_from_a_run_with_other_classes(tiny, tiny_run, blobs, tmp_path):
    (x, y), (old, old_labels) = blobs(40, seed=3, classes=2), blobs(96)
    new, new_labels = blobs(10, seed=4, classes=2)
    np.savez(
        tmp_path / "d.npz",
        x_train=x,
        y_train=y,
        x_test=np.r_[old[:2], new],
        y_test=np.r_[old_labels[:2], new_labels],
    )
    config = tiny(
        data__source=tmp_path / "d.npz",
        model__name="auto",
        model__args={},
        model__init_from=tiny_run.workdir,
        model__freeze="conv",
    )
    run = cifar_jax.train(config, tmp_path / "run")
    before, after = (cifar_jax.load(each).model.weights for each in (tiny_run, run))
    for path in ("params/conv1/kernel", "preprocessing/mean"):
        np.testing.assert_array_equal(after[path], before[path])
    assert after["params/head/bias"].shape == (2,)
    assert (run.metrics["test"]["count"], run.metrics["test"]["left_out_as_trained_on"]) == (10, 2)


def test_a_bundle_gives_its_weights_and_what_they_trained_on(tiny, tiny_run, blobs, tmp_path):
    (bundle,) = cifar_jax.export(tiny_run, "bundle", tmp_path / "shared.zip").files
    (x, y), (old, old_labels), (new, new_labels) = blobs(40, seed=3), blobs(96), blobs(10, seed=4)
    test = {"x_test": np.r_[old[:2], new], "y_test": np.r_[old_labels[:2], new_labels]}
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, **test)
    config = tiny(
        data__source=tmp_path / "d.npz",
        model__name="auto",
        model__args={},
        model__init_from=bundle,
        model__freeze="conv",
        train__epochs=1,
    )
    run = cifar_jax.train(config, tmp_path / "run")
    before, after = (cifar_jax.load(each).model for each in (tiny_run, run))
    kernel = "params/conv1/kernel"
    np.testing.assert_array_equal(after.weights[kernel], before.weights[kernel])
    assert set(before.trained_on.tolist()) < set(after.trained_on.tolist())
    assert (run.metrics["test"]["count"], run.metrics["test"]["left_out_as_trained_on"]) == (10, 2)


def test_a_run_of_another_network_is_refused(tiny, tiny_run, tmp_path):
    with pytest.raises(InputError, match=r"does not fit.*model\.name=auto"):
        cifar_jax.train(
            tiny(model__args={"widths": (4,)}, model__init_from=tiny_run.workdir), tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


class BareHead(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(3, name="backbone")(x.mean(axis=(1, 2)))  # as wide as the classes are many
        return x @ self.param("head", nn.initializers.ones, (3, self.num_classes))


@pytest.mark.parametrize(
    ("classes", "keeps_head"), [("abc", True), ("xyz", False), ("xy", False), ("abcd", False)]
)
def test_only_what_belongs_to_other_classes_is_fresh(classes, keeps_head, configured):
    make = functools.partial(network_of, configured("cnn", model__name=BareHead))
    start = StartingPoint(weights_of(make((8, 8, 3), 3).structure.variables), classes=tuple("abc"))
    given = start.variables_for(make((8, 8, 3), len(classes)), tuple(classes))["params"]
    assert set(given) == ({"backbone", "head"} if keeps_head else {"backbone"})


@pytest.fixture
def start_with(tmp_path):
    """The starting point of made-up weights in timm's names, with this config.json beside them."""
    names = (f"layer{stage}.0.conv1.weight" for stage in (1, 2, 3, 4))
    save_file(dict.fromkeys(names, np.ones((2, 2, 3, 3))), tmp_path / "model.safetensors")

    def start(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), **described):
        config = {"architecture": "resnet34", "pretrained_cfg": {"mean": mean, "std": std}}
        (tmp_path / "config.json").write_text(json.dumps(config | described))
        return StartingPoint.of(str(tmp_path))

    return start


def test_the_normalisation_comes_from_timms_config(start_with):
    usual, other = start_with(), start_with(mean=[0.5] * 3, std=[0.25] * 3)
    assert usual.statistics is None and usual.digest != other.digest
    np.testing.assert_array_equal(other.statistics["mean"], [127.5] * 3)
    np.testing.assert_array_equal(other.statistics["std"], [63.75] * 3)


@pytest.mark.parametrize(
    ("described", "message"),
    [
        ({"architecture": "resnetaa50"}, "is a resnetaa50, which"),
        ({"architecture": "resnetblur50"}, "is a resnetblur50, which"),
        ({"model_args": {"act_layer": "silu"}}, "with its own act_layer"),
        ({"global_pool": "max"}, "with its own global_pool"),
        ({"mean": [0.5]}, "three colours"),
    ],
)
def test_an_unknown_architecture_is_refused(described, message, start_with):
    with pytest.raises(InputError, match=message):
        start_with(**described)


class MeanColour(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = x.mean(axis=(1, 2)) @ self.param("mixing", nn.initializers.zeros, (3, 3))
        return nn.Dense(self.num_classes, name="head")(x)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A made-up family, and a folder that takes the place of the hub. Lists the files fetched."""
    family = Family(
        name="mean_colour",
        network=MeanColour,
        title="colour mixer",
        architectures=("mixer_tiny",),
        global_pool="token",
        recognises=lambda tensors: "mix.weight" in tensors,
        convert=lambda tensors: ({}, {"params/mixing": tensors["mix.weight"].T}),
    )
    monkeypatch.setattr(pretrained, "FAMILIES", [*pretrained.FAMILIES, family])
    mixing = np.arange(9, dtype=np.float32).reshape(3, 3)
    save_file({"mix.weight": mixing}, tmp_path / "model.safetensors")
    fetched = []
    monkeypatch.setattr(timm, "download", lambda _, file: fetched.append(file) or tmp_path / file)
    return fetched


def test_a_new_family_is_found_by_its_config(hub, configured, tmp_path):
    config = {"architecture": "mixer_tiny", "global_pool": "token", "mean": [0] * 3, "std": [1] * 3}
    (tmp_path / "config.json").write_text(json.dumps(config))
    start = StartingPoint.of("timm/mixer_tiny")
    assert start.network_name == "mean_colour"
    np.testing.assert_array_equal(start.statistics["std"], [255] * 3)
    network = network_of(configured("cnn", model__name=MeanColour), (8, 8, 3), 2)
    given = start.variables_for(network, ("a", "b"))["params"]
    np.testing.assert_array_equal(given["mixing"], np.arange(9).reshape(3, 3).T)


def test_a_new_family_is_found_by_its_tensors(hub, tmp_path, capsys):
    assert StartingPoint.of(str(tmp_path)).network_name == "mean_colour"
    assert "taken for a colour mixer" in capsys.readouterr().err


def test_an_unknown_architectures_weights_are_not_fetched(hub, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "mixer_huge"}))
    with pytest.raises(InputError, match=r"resnet200; .*the colour mixers: mixer_tiny"):
        StartingPoint.of("timm/mixer_huge")
    assert hub == ["config.json"]
