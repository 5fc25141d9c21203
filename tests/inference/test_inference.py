import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import user_networks
from PIL import Image
from user_networks import Branches

import cifar_jax
from cifar_jax.errors import InputError
from cifar_jax.inference.classifier import mean_over_views


@pytest.fixture(scope="module")
def classifier(tiny_run):
    return cifar_jax.load(tiny_run)


def test_the_model_that_ships_is_the_model_that_was_scored(classifier, tiny_run, blobs_file):
    data = np.load(blobs_file)
    chances = classifier.probabilities(data["x_test"])[np.arange(33), data["y_test"]]
    assert -np.log(chances).mean() == pytest.approx(tiny_run.metrics["test"]["nll"], rel=1e-5)
    assert cifar_jax.evaluate(tiny_run) == {"split": "validation", **tiny_run.metrics["validation"]}


def test_paths_pictures_and_arrays_agree_at_any_batch_size(classifier, blobs, tmp_path):
    images, _ = blobs(classifier.runner.batch_size + 3, seed=9)
    Image.fromarray(images[-1]).save(tmp_path / "last.png")
    last = classifier.logits(images)[-1:]
    assert last.dtype == np.float32
    for given in (
        images[-1],
        tmp_path / "last.png",
        [str(tmp_path / "last.png")],
        Image.fromarray(images[-1]),
    ):
        np.testing.assert_allclose(classifier.logits(given), last, atol=1e-4)
    np.testing.assert_allclose(classifier.forward(images[-1:].astype(np.float32)), last, atol=1e-4)
    assert classifier.predict([]) == []
    with pytest.raises(InputError, match="uint8"):
        classifier.logits(images / 255)
    with pytest.raises(InputError, match="channels first"):
        classifier.logits(images[0].transpose(2, 0, 1))


def test_a_second_load_runs_the_remembered_executable(classifier, tiny_run, blobs):
    images, _ = blobs(40, seed=9)
    expected, again = classifier.logits(images), cifar_jax.load(tiny_run)
    np.testing.assert_array_equal(again.logits(images), expected)
    assert "_program" not in vars(again)  # the network was not even built


def test_unsure_below_the_threshold(classifier, blobs):
    images, _ = blobs(20, seed=9)
    confidence = classifier.probabilities(images).max(axis=1)
    threshold = float(np.median(confidence))
    answers = classifier.predict(images, top_k=5, threshold=threshold)
    assert [answer.label is None for answer in answers] == list(confidence < threshold)
    assert sum(chance for _, chance in answers[0].top) == pytest.approx(1)


def test_six_views_by_hand():
    image = np.arange(9.0).reshape(1, 3, 3, 1)
    mean, plain = mean_over_views(lambda pixels: pixels[:, 0, 0], image, "six")
    # The top left corner: as it is and mirrored, then with the image moved up-left and down-right.
    assert (mean, plain) == ((0 + 2) / 4 + (4 + 4 + 4 + 4) / 8, 0)
    mean, _ = mean_over_views(lambda pixels: pixels[:, 1, 1] ** 2, image, "six")
    assert mean == 16 / 2 + 64 / 4 + 0 / 4


def test_evaluate_leaves_out_images_that_the_model_trained_on(tiny_run, blobs, tmp_path):
    (seen, seen_labels), (new, new_labels) = blobs(96), blobs(12, seed=5)
    np.savez(
        tmp_path / "mixed.npz",
        x_train=np.r_[seen[:9], new],
        y_train=np.r_[seen_labels[:9], new_labels],
    )
    scored = cifar_jax.evaluate(tiny_run, data=tmp_path / "mixed.npz")
    assert (scored["count"], scored["left_out_as_trained_on"]) == (12, 9)


def test_damaged_newer_and_hostile_models_are_refused(tiny_run, tmp_path):
    folder = Path(shutil.copytree(tiny_run.workdir / "model", tmp_path / "model"))
    described = json.loads((folder / "model.json").read_text())
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    network = described["network"] | {"name": f"{tmp_path}/evil.py:Net"}
    for change, message in (
        ({"format_version": 99}, "upgrade"),
        ({"network": network}, "needs a network"),
    ):
        (folder / "model.json").write_text(json.dumps(described | change))
        with pytest.raises(InputError, match=message):
            cifar_jax.load(folder).logits(np.zeros((8, 8, 3), np.uint8))
    assert not (tmp_path / "ran").exists()
    (folder / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        cifar_jax.load(folder)


def test_a_users_network_predicts_without_its_code(tiny, blobs_file, tmp_path):
    file = Path(shutil.copy(user_networks.__file__, tmp_path / "mine.py"))
    config = tiny(model__name=f"{file}:Plain", model__args={"width": 16})
    run = cifar_jax.train(config, tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.9

    with pytest.raises(InputError, match="names code to run"):
        cifar_jax.train(cifar_jax.get_config(tmp_path / "run/config.json"), tmp_path / "again")
    file.write_text(file.read_text().replace("nn.relu", "nn.gelu"))
    with pytest.raises(InputError, match="the network's code changed"):
        cifar_jax.train(config, run)

    for stored in (tmp_path / "run/model").iterdir():
        assert b".py" not in stored.read_bytes()
    file.unlink()
    assert "cifar_jax_user_mine" not in sys.modules
    assert cifar_jax.evaluate(run, split="test")["nll"] == pytest.approx(
        run.metrics["test"]["nll"], rel=1e-3
    )
    named = cifar_jax.evaluate(run, split="test", network=f"{tmp_path}/run/source/mine.py:Plain")
    assert named["nll"] == pytest.approx(run.metrics["test"]["nll"], rel=1e-3)
    image = np.load(blobs_file)["x_test"][:2].astype(np.float32)
    maps, gradients = cifar_jax.load(run).feature_gradients(image, np.int32([0, 1]))
    assert maps.shape == gradients.shape == (2, 4, 4, 16)


def test_a_class_with_a_convolution_that_only_xla_has(tiny, tmp_path):
    run = cifar_jax.train(tiny(model__name=Branches, model__args={}, train__epochs=2), tmp_path)
    assert cifar_jax.evaluate(run)["nll"] == pytest.approx(
        run.metrics["validation"]["nll"], rel=1e-4
    )
