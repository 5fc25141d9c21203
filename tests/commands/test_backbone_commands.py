"""`predict`, `audit` and groups with a pretrained backbone: a tiny one, with made-up weights."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from saved_models import saved_model

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.errors import InputError
from cifar_jax.inference.saved_model import SavedModel

COLOURS = np.array([[170, 60, 60], [60, 170, 60], [60, 60, 170], [235, 235, 235]])
WRONG = (0, 1, 2)  # the pictures that lie in the next class's folder


def pictures(labels, seed):
    noise = np.random.default_rng(seed).integers(-60, 20, (len(labels), 8, 8, 3))
    return np.uint8(COLOURS[labels][:, None, None] + noise)


def write(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / "abc"[label]).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / "abc"[label] / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    home, labels = tmp_path_factory.mktemp("backbone"), np.arange(60) % 3
    model = SavedModel.load(saved_model(home, "resnet", {"widths": [16], "blocks": [1]}, (8, 8, 3)))
    dataclasses.replace(model, classes=("x", "y", "z"), frozen_backbone=True).save(home)
    given = (labels + np.isin(np.arange(60), WRONG)) % 3
    photos = write(tmp_path_factory.mktemp("photos"), pictures(labels, 0), given)
    return {"model__init_from": home, "data__source": photos}


@pytest.fixture(scope="module")
def probed(configured, settings, tmp_path_factory):
    return cifar_jax.train(configured("probe", **settings), tmp_path_factory.mktemp("probed"))


def novelties(model, folder, capsys):
    """Of nine ordinary pictures, and of three that are of no class."""
    images = pictures(np.r_[np.arange(9) % 3, 3, 3, 3], seed=1)
    paths = [str(folder / f"{number}.png") for number in range(12)]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    capsys.readouterr()
    assert main(["predict", str(model), *paths, "--format=json"]) == 0
    rows, classifier = json.loads(capsys.readouterr().out), cifar_jax.load(model)
    found = np.array([row["novelty"] for row in rows])
    np.testing.assert_allclose(found, classifier.novelty(images), atol=0.02)
    confidences = classifier.probabilities(images).max(axis=1)
    np.testing.assert_allclose([row["confidence"] for row in rows], confidences, atol=1e-4)
    return found[:9], found[9:]


def suspects(run, capsys):
    rows = cifar_jax.audit(run)
    assert "linear heads" in capsys.readouterr().err
    return {int(row.id[2:-4]) for row in rows if row.score > 0.5}


def test_a_probe_rates_novelty(probed, tmp_path, capsys):
    ordinary, strange = novelties(probed.workdir, tmp_path, capsys)
    assert strange.min() >= 0.95 and 0.2 < ordinary.mean() < 0.8


def test_audit_finds_the_wrong_labels_without_computing_a_picture(probed, capsys, monkeypatch):
    monkeypatch.setattr("cifar_jax.inference.backbone.Runner", None)
    assert suspects(probed, capsys) == set(WRONG)


@pytest.mark.slow
def test_a_probe_lends_its_backbone_to_any_run(configured, settings, tiny_run, tmp_path, capsys):
    recipe, run = tmp_path / "recipe.json", shutil.copytree(tiny_run, tmp_path / "run")
    recipe.write_text(configured("probe", **settings, data__image_size=12).to_json())
    rows = cifar_jax.audit(run, proxy_model=str(recipe))
    assert len(rows) == 96 and "linear heads" in capsys.readouterr().err


def test_without_a_pretrained_backbone_there_is_no_novelty(tiny_run):
    with pytest.raises(InputError, match="pretrained backbone"):
        cifar_jax.load(tiny_run).novelty(pictures([0], 0))


@pytest.mark.slow
def test_a_bundle_rates_novelty_and_holds_no_pictures_features(probed, settings, tmp_path, capsys):
    cifar_jax.export(probed, "bundle", tmp_path / "bundle.zip")
    assert novelties(tmp_path / "bundle.zip", tmp_path, capsys)[1].min() >= 0.95
    kept = cifar_jax.load(tmp_path / "bundle.zip").model.novelty
    assert [array.shape for array in vars(kept).values()] == [(3, 16), (60,)]


@pytest.mark.slow
def test_a_fine_tuned_run_is_audited_by_its_first_weights(configured, settings, tmp_path, capsys):
    config = configured("finetune", **settings, train__epochs=8, data__val_fraction=0.2)
    run = cifar_jax.train(config, tmp_path / "run")
    assert not cifar_jax.load(run).model.frozen_backbone
    ordinary, strange = novelties(run.workdir, tmp_path, capsys)
    assert strange.min() > np.median(ordinary)
    audited = {int(row.id[2:-4]) for row in cifar_jax.audit(run)}
    assert suspects(run, capsys) == set(WRONG) & audited != set()

    before = cifar_jax.load(run).model.novelty
    shutil.rmtree(run.workdir / "model")
    again = cifar_jax.load(cifar_jax.train(config, run.workdir)).model.novelty
    np.testing.assert_allclose(again.held_out, before.held_out, atol=1e-6)


@pytest.mark.slow
def test_features_group_the_views_that_pixels_cannot(configured, settings, tmp_path, capsys):
    """Each subject is a colour, and its views share no pattern."""
    rng, subjects = np.random.default_rng(0), np.arange(30).repeat(3)
    colours = rng.integers(20, 235, (30, 1, 1, 3))[subjects]
    (photos := tmp_path / "photos").mkdir()
    write(photos, np.uint8(colours + rng.integers(-9, 9, (90, 8, 8, 3))), subjects % 3)
    run = cifar_jax.train(
        configured("probe", **settings | {"data__source": photos}), tmp_path / "run"
    )
    groups, said = (
        json.loads((run.workdir / "data.json").read_text())["groups"],
        capsys.readouterr(),
    )
    assert 15 <= groups["count"] <= 33 and "the backbone's features" in said.err
    assert said.err.count("features: ") == 1 and "features: 90 computed, 0 reused" in said.err
