"""A backbone's features, and their cache."""

import multiprocessing
import sqlite3
from contextlib import closing

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image
from saved_models import noise, saved_model

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.errors import InputError
from cifar_jax.inference.backbone import Backbone
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.feature_cache import FeatureCache
from cifar_jax.inference.saved_model import SavedModel

SHAPE, ARGS = (6, 6, 3), {"widths": [8], "blocks": [1]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return SavedModel.load(saved_model(tmp_path_factory.mktemp("model"), "resnet", ARGS, SHAPE))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty feature cache. Compiled programs stay in the cache that all tests share."""
    monkeypatch.setattr("cifar_jax.inference.feature_cache.cache_dir", lambda: tmp_path)
    return FeatureCache()


def backbone(model, **changes):
    return Backbone("resnet", ARGS, model.weights | changes, SHAPE)


def test_the_head_turns_the_features_into_the_logits(model, cache):
    images, weights = noise(SHAPE), model.weights
    logits = backbone(model)(images) @ weights["params/head/kernel"] + weights["params/head/bias"]
    np.testing.assert_allclose(logits, Classifier(model).logits(images), atol=1e-4)


def test_only_new_pictures_are_computed(model, cache, monkeypatch):
    images = noise(SHAPE, 12)
    before = backbone(model)(images[:7])
    again = backbone(model, **{"params/head/bias": np.ones(9, np.float32)})
    after = again(np.concatenate([images[::-1], images[-1:]]))
    assert again.computed == 5
    np.testing.assert_array_equal(after[5:12], before[::-1])

    monkeypatch.setattr("cifar_jax.inference.backbone.Runner", None)  # Nothing may be compiled.
    np.testing.assert_array_equal(backbone(model)(images), after[:12][::-1])


@pytest.mark.parametrize("path", ["preprocessing/mean", "params/stem/conv/kernel"])
def test_another_backbone_shares_nothing(model, cache, path):
    before = backbone(model)(noise(SHAPE))
    other = backbone(model, **{path: model.weights[path] * 1.5})
    assert not np.allclose(other(noise(SHAPE)), before)


def vectors(start, count):
    return {b"%d" % key: np.full(500, key, np.float32) for key in range(start, start + count)}


def assert_right(found):
    assert all((vector == int(key)).all() and len(vector) == 500 for key, vector in found.items())


@pytest.mark.parametrize("seed", range(12))
def test_damage_never_gives_a_wrong_vector_and_heals(cache, seed):
    stored, rng = vectors(0, 50), np.random.default_rng(seed)
    cache.write(stored)
    content = np.fromfile(cache.path, np.uint8)
    if seed % 3 == 0:
        content = content[: rng.integers(len(content))]
    else:
        reach = 200 if seed % 3 == 1 else len(content)  # the header, or anywhere
        content[rng.integers(reach, size=reach // 100 + 20)] ^= 0x55
    content.tofile(cache.path)
    assert_right(cache.read(list(stored)))
    cache.write(stored)
    cache.write(stored)
    assert len(cache.read(list(stored))) == 50


def test_the_cache_is_bounded_and_keeps_what_is_in_use(cache, monkeypatch):
    small = FeatureCache(most_bytes=1 << 20)
    for day in range(20):
        monkeypatch.setattr("cifar_jax.inference.feature_cache._today", lambda day=day: day)
        small.write(vectors(100 * day, 100))
        assert b"0" in small.read([b"0"])
    assert small.path.stat().st_size < 1.5 * (1 << 20)
    assert set(small.read([b"1", b"1999"])) == {b"1999"}


def test_a_cache_that_cannot_be_written_is_no_error(cache, capsys):
    cache.path.mkdir()
    cache.write(vectors(0, 3))
    assert cache.read([b"0"]) == {}
    assert capsys.readouterr().err.count("cannot be kept") == 1


def fill(cache, start):
    for step in range(10):
        cache.write(vectors(start + 10 * step, 20))
        assert_right(cache.read(list(vectors(0, 400))))


@pytest.mark.slow
def test_processes_share_the_cache(cache):
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        pool.starmap(fill, [(cache, start) for start in (0, 100, 200)])
    assert len(cache.read(list(vectors(0, 400)))) == 310
    with closing(sqlite3.connect(cache.path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


class Hidden(nn.Module):
    """Its hidden layer has as many outputs as there are classes, and something follows its head."""

    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.tanh(nn.Dense(self.num_classes, name="hidden")(x.mean(axis=(1, 2))))
        return nn.log_softmax(nn.Dense(self.num_classes, name="last")(x))


class Headless(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Conv(self.num_classes, (1, 1))(x).mean(axis=(1, 2))


def test_a_stored_network_of_the_users_gives_its_features(tmp_path):
    classifier, images = cifar_jax.load(saved_model(tmp_path, Hidden)), noise(SHAPE)
    weights = classifier.model.weights
    colours = (images.mean((1, 2)) - weights["preprocessing/mean"]) / weights["preprocessing/std"]
    expected = np.tanh(colours @ weights["params/hidden/kernel"] + weights["params/hidden/bias"])
    np.testing.assert_allclose(classifier.features(images), expected, atol=1e-5)
    assert classifier.features(images[:0]).shape == (0, 3)


def test_a_network_without_a_linear_head_says_so(tmp_path):
    with pytest.raises(InputError, match=r"without features.*nn\.Dense"):
        cifar_jax.load(saved_model(tmp_path, Headless)).features(noise(SHAPE))


def test_embed_writes_the_features_of_the_readable_pictures(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    (tmp_path / "pictures").mkdir()
    for number, image in enumerate(images := noise(SHAPE)):
        Image.fromarray(image).save(tmp_path / f"pictures/{number}.png")
    (tmp_path / "pictures/3b.png").write_bytes(b"broken")
    words = ["embed", *(str(tmp_path / name) for name in ("model", "pictures"))]
    assert main([*words, f"--output={tmp_path}/out.npz"]) == 0
    assert "skipped" in capsys.readouterr().err
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["paths"].tolist() == [f"{tmp_path}/pictures/{n}.png" for n in range(7)]
        np.testing.assert_allclose(saved["features"], backbone(model)(images), atol=1e-5)
    for output in ("out.npz", "out.csv", "model/out.npz"):
        assert main([*words, f"--output={tmp_path / output}"]) == 2
