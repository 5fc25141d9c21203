import json
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest
from saved_models import CLASSES, noise, saved_model

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.commands.export import export
from cifar_jax.exporting import whole_model


class Waves(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(jax.numpy.sin(x).reshape(x.shape[0], -1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("dense"), "ioc")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_users_own_network_goes_to_stablehlo(tmp_path):
    own, images = saved_model(tmp_path / "own", Waves, None, (6, 6, 3), "flip", 2), noise((6, 6, 3))
    with pytest.raises(cifar_jax.InputError, match="--format=stablehlo"):
        export(own, "npz", tmp_path / "refused")
    program, about = export(own, "stablehlo", tmp_path).files
    assert __file__.encode() not in program.read_bytes()
    assert tuple(json.loads(about.read_bytes())["classes"]) == CLASSES
    found = jax.export.deserialize(bytearray(program.read_bytes())).call(images)
    np.testing.assert_allclose(found, cifar_jax.load(own).probabilities(images), atol=1e-5)


def test_a_failed_check_leaves_nothing(model, tmp_path, monkeypatch, capsys):
    right = whole_model.whole_model
    monkeypatch.setattr(whole_model, "whole_model", lambda c: lambda x: right(c)(x[:, ::-1]))
    assert main(["export", str(model), "--format=stablehlo", f"--output={tmp_path}/new/x"]) == 1
    assert "disagrees" in capsys.readouterr().err
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("format", "package"), [("onnx", "onnx"), ("onnx", "onnxruntime"), ("torch", "torch")]
)
def test_a_missing_extra_is_named(format, package, model, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, package, None)
    assert main(["export", str(model), f"--format={format}", f"--output={tmp_path}"]) == 2
    assert f"pip install 'cifar-jax[{format}]'" in capsys.readouterr().err


def test_files_are_replaced_only_when_asked_and_others_never(model, tmp_path, capsys):
    for name in ("config.json", "notes.txt"):
        (tmp_path / name).write_text("mine")
    before, words = contents(tmp_path), ["export", str(model), "--format=npz"]
    assert main([*words, f"--output={tmp_path}"]) == 2
    assert main([*words, f"--output={tmp_path}/notes.txt", "--overwrite"]) == 2
    assert contents(tmp_path) == before
    assert main([*words, f"--output={tmp_path}", "--overwrite"]) == 0
    assert str(tmp_path / "weights.npz") in capsys.readouterr().out.splitlines()
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert cifar_jax.load(tmp_path).classes == CLASSES


@pytest.mark.parametrize(
    ("format", "output"), [("npz", ""), ("npz", "model"), ("stablehlo", "metrics.json")]
)
def test_a_run_is_never_written_over(format, output, model, tiny_run):
    before = contents(tiny_run.workdir)
    with pytest.raises(cifar_jax.InputError, match="a run's own files"):
        export(model, format, tiny_run.workdir / output, overwrite=True)
    assert contents(tiny_run.workdir) == before
