"""No command counts a picture that the model has seen, and each finds a run's splits by content."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.commands.audit import audit


def photo(number):
    random = np.random.default_rng(number)
    layers = [
        np.asarray(Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((56, 56)))
        for n in (4, 8, 16, 32)
    ]
    return Image.fromarray(np.uint8((128 + (np.sum(layers, axis=0) - 510.0) / 2).clip(0, 255)))


def save(folder, numbers, change=lambda picture: picture, suffix="png"):
    for number in numbers:
        (home := folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        change(photo(number)).save(home / f"{number}.{suffix}", quality=90)
    return folder


@pytest.fixture(scope="module")
def config(tiny):
    return lambda source, **more: tiny(
        data__source=source, data__image_size=8, train__epochs=1, **more
    )


@pytest.fixture(scope="module")
def resaved(config, tmp_path_factory):
    """Of the 30 test pictures, 20 are training pictures saved again."""
    home = tmp_path_factory.mktemp("resaved")
    save(home / "set/train", range(40))
    save(home / "set/val", range(100, 110))
    save(home / "set/test", range(20, 50), suffix="jpg")
    return cifar_jax.train(config(home / "set"), home / "run")


def counts(metrics):
    return metrics["count"], metrics.get("left_out_as_trained_on")


def test_copies_count_in_no_command(resaved, tmp_path):
    test = resaved.workdir.parent / "set/test"
    assert counts(resaved.metrics["test"]) == (10, 20)
    assert counts(cifar_jax.evaluate(resaved, split="test")) == (10, 20)
    assert counts(cifar_jax.evaluate(resaved, test)) == (10, 20)
    assert cifar_jax.compare(resaved, "test").images == 10
    assert len(audit(shutil.copytree(resaved, tmp_path / "run"), "test")) == 10


def test_copies_of_validation_pictures_do_not_count_as_test(config, tmp_path):
    save(tmp_path / "set/train", range(40))
    test = save(tmp_path / "set/test", range(50), suffix="jpg")
    run = cifar_jax.train(config(tmp_path / "set"), tmp_path / "run")
    assert counts(run.metrics["test"]) == (10, 40)
    assert counts(cifar_jax.evaluate(run, tmp_path / "set", "test")) == (10, 40)
    assert counts(cifar_jax.evaluate(run, test)) == (10, 40)


def test_a_run_knows_shaken_copies_in_other_data(resaved, tmp_path):
    other = save(tmp_path, range(30, 46), lambda picture: picture.crop((3, 1, 55, 53)), "jpg")
    for model in (resaved, resaved.workdir / "model"):
        assert counts(cifar_jax.evaluate(model, other)) == (6, 10)


def test_a_bundle_knows_copies_but_holds_no_picture(resaved, tmp_path):
    (bundle,) = cifar_jax.export(resaved, "bundle", tmp_path / "bundle.zip").files
    other = save(
        tmp_path / "other", range(30, 46), lambda p: p.transpose(0).resize((80, 70)), "jpg"
    )
    assert counts(cifar_jax.evaluate(bundle, other)) == (6, 10)
    with zipfile.ZipFile(bundle) as archive:
        assert not [name for name in archive.namelist() if "trained_on/" in name]
        assert np.load(io.BytesIO(archive.read("model/sketches.npy"))).nbytes == 40 * 72


def test_what_the_first_weights_have_seen_is_passed_on(config, resaved, tmp_path):
    save(tmp_path / "second/train", range(200, 220))
    save(tmp_path / "second/test", range(36, 46), lambda picture: picture.rotate(4), "jpg")
    start = resaved.workdir
    for name in ("child", "grandchild"):
        run = cifar_jax.train(config(tmp_path / "second", model__init_from=start), tmp_path / name)
        assert counts(run.metrics["test"]) == (6, 4)
        start = run.workdir


def test_with_nothing_unseen_there_is_no_figure(tmp_path, capsys):
    save(tmp_path / "set/train", range(20))
    save(tmp_path / "set/test", range(20), suffix="jpg")
    words = "train --config=quickstart --config.train.epochs=1 --config.data.val_fraction=0"
    paths = f"--config.data.source={tmp_path}/set", f"--workdir={tmp_path}/run"
    assert main([*words.split(), "--config.data.image_size=8", *paths]) == 0
    printed = capsys.readouterr().out
    assert "accuracy:" not in printed and "has seen all 20 test images" in printed


def test_moved_and_renamed_data_gives_the_same_splits(config, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = cifar_jax.train(config(save(Path("set"), range(60))), tmp_path / "run")
    monkeypatch.chdir(tmp_path / "run")
    assert cifar_jax.evaluate(run)["nll"] == pytest.approx(run.metrics["validation"]["nll"], 1e-4)

    moved = (tmp_path / "set").rename(tmp_path / "moved")
    with pytest.raises(cifar_jax.InputError, match="--data"):
        cifar_jax.evaluate(run)
    elsewhere = shutil.copytree(moved, tmp_path / "elsewhere")
    for file in list(elsewhere.glob("*/*")):
        file.rename(file.with_stem(file.stem[::-1] + "x"))
    save(elsewhere, range(60, 80))
    for name in ("validation", "test"):
        scores = cifar_jax.evaluate(run, elsewhere, None if name == "validation" else name)
        assert (scores["count"], scores["nll"]) == (
            6,
            pytest.approx(run.metrics[name]["nll"], 1e-4),
        )
    pooled = cifar_jax.evaluate(run, elsewhere, "all")
    assert counts(pooled) == (32, 48) and "6 of these images" in pooled["caveats"][0]
    for words in (["explain"], ["audit", "--split=test"]):
        assert main([*words, str(run.workdir), f"--data={elsewhere}"]) == 0

    cifar_jax.train(config(moved), run)
    assert "finished already" in capsys.readouterr().err
    assert cifar_jax.evaluate(run)["count"] == 6


def test_a_deep_models_scale_is_saved_and_used(config, tmp_path):
    for number in range(40):
        values = np.random.default_rng(number).integers(0, 2048, (8, 8)) + number % 2 * 2048
        (tmp_path / "set" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint16(values)).save(tmp_path / f"set/{'ab'[number % 2]}/{number}.tif")
    run = cifar_jax.train(config(tmp_path / "set"), tmp_path / "run")
    assert json.loads((run.workdir / "model/model.json").read_text())["value_range"] == [0, 4096]
    model = cifar_jax.load(run)
    assert np.array_equal(
        model.logits(tmp_path / "set/b/39.tif"), model.logits(np.uint8(values >> 4))
    )


def test_a_model_without_thumbnails_says_that_it_may_miss_groups(resaved, tmp_path, capsys):
    other = save(tmp_path / "other", range(300, 310))
    (bundle,) = cifar_jax.export(resaved, "bundle", tmp_path / "bundle.zip").files
    for model in (bundle, shutil.copytree(resaved.workdir / "model", tmp_path / "model")):
        (caveat,) = cifar_jax.evaluate(model, other)["caveats"]
        assert "lacks thumbnails" in caveat and "Evaluate the run folder" in caveat
    assert main(["evaluate", str(bundle), f"--data={other}"]) == 0
    assert f"warning: {caveat}" in capsys.readouterr().out
    for model in (resaved, resaved.workdir / "model"):
        assert "caveats" not in cifar_jax.evaluate(model, other)
