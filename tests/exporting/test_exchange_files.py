import json

import numpy as np
import pytest
from saved_models import CLASSES, noise, saved_model
from scipy.special import softmax

import cifar_jax
from cifar_jax.commands.export import export

SHAPE = (6, 6, 3)


def columns(folder, images):
    with np.load(folder / "preprocessing.npz") as saved:
        deviation = np.where(saved["std"] == 0, 1, saved["std"])
        return (images.reshape(len(images), -1) / 255 - saved["mean"]) / deviation


def numpy_logits(folder, images):
    with np.load(folder / "weights.npz") as saved:
        hidden = columns(folder, images) @ saved["W0"] + saved["b0"]
        return np.where(hidden > 0, hidden, np.expm1(hidden)) @ saved["W1"] + saved["b1"]


@pytest.fixture
def foreign(tmp_path):
    """As another program would write it: float64, a constant column, and only the class order."""
    rng = np.random.default_rng(0)
    sizes = {"W0": (108, 5), "b0": 5, "W1": (5, 3), "b1": 3}
    np.savez(tmp_path / "weights.npz", **{k: rng.normal(0, 0.3, s) for k, s in sizes.items()})
    np.savez(tmp_path / "preprocessing.npz", mean=rng.random(108), std=np.arange(108) % 3 / 2)
    (tmp_path / "config.json").write_text('{"class_names": ["2", "0", "1"]}')
    return tmp_path


def test_plain_numpy_agrees_given_the_views_and_temperature(tmp_path):
    model = saved_model(tmp_path / "model", "ioc", {"widths": [5]}, SHAPE, "flip", 1.7)
    folder, images = tmp_path / "out", noise(SHAPE)
    names = [path.name for path in export(model, "npz", folder).files]
    assert names == ["config.json", "preprocessing.npz", "weights.npz"]
    config = json.loads((folder / "config.json").read_bytes())
    assert (tuple(config["classes"]), config["views"]) == (CLASSES, "flip")
    logits = (numpy_logits(folder, images) + numpy_logits(folder, images[:, :, ::-1])) / 2
    for source in (model, folder):
        found = cifar_jax.load(source).probabilities(images)
        np.testing.assert_allclose(found, softmax(logits / config["temperature"], 1), atol=1e-5)


def test_pytorch_agrees(tmp_path):
    torch = pytest.importorskip("torch")
    nn, images = torch.nn, noise(SHAPE)
    model = saved_model(tmp_path / "model", "ioc")
    export(model, "torch", tmp_path / "out")
    network = nn.Sequential(nn.Linear(108, 64), nn.ELU(), nn.Linear(64, 3), nn.Identity())
    network.load_state_dict(torch.load(tmp_path / "out/model.pt", weights_only=True))
    found = network(torch.tensor(columns(tmp_path / "out", images)).float()).detach()
    np.testing.assert_allclose(found, cifar_jax.load(model).logits(images), atol=1e-5)
    with pytest.raises(cifar_jax.InputError, match="would no longer match"):
        export(model, "npz", tmp_path / "out", overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "softplus", "leaky_relu", "gelu", "tanh"])
def test_deeper_networks_and_other_activations_travel(activation, tmp_path):
    pytest.importorskip("torch")
    args, shape = {"widths": [5, 4], "activation": activation, "convex": False}, (4, 7, 1)
    model = saved_model(tmp_path / "model", "ioc", args, shape, "six")
    assert export(model, "torch", tmp_path / "out").difference < 1e-5
    ours, reread = (cifar_jax.load(path).logits(noise(shape)) for path in (model, tmp_path / "out"))
    np.testing.assert_allclose(reread, ours, atol=1e-5)


def test_another_programs_folder_is_read_and_scored(foreign):
    images, classifier = noise(SHAPE, 12), cifar_jax.load(foreign)
    logits = numpy_logits(foreign, images)
    np.testing.assert_allclose(classifier.probabilities(images), softmax(logits, 1), atol=1e-5)
    labels = np.array([2, 0, 1])[logits.argmax(axis=1)]
    labels[:3] = (labels[:3] + 1) % 3
    np.savez(foreign / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    metrics = cifar_jax.evaluate(foreign, foreign / "data.npz")
    assert (metrics["split"], metrics["accuracy"]) == ("test", 0.75)
    with pytest.raises(cifar_jax.InputError, match="--data=SOURCE"):
        cifar_jax.evaluate(foreign)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("weights.npz", {"W0": np.array([print], object)}, "save plain numbers"),
        ("weights.npz", {"W0": np.ones((3, 108)), "b0": np.ones(3)}, "inputs x outputs"),
        ("weights.npz", {"W0": np.full((108, 3), np.nan), "b0": np.ones(3)}, "not finite"),
        ("weights.npz", "no zip", "cannot read"),
        ("weights.npz", None, "never opened"),
        ("preprocessing.npz", {"mean": np.ones(108)}, "mean and std"),
        ("config.json", '{"classes": ["a", "b"]}', "3 different names"),
        ("config.json", '{"classes": [0, 1, 2], "image_shape": [6, 6, 1]}', "108 inputs"),
        ("config.json", '{"classes": [0, 1, 2], "temperature": 0}', "above 0"),
        ("config.json", '{"classes": [0, 1, 2], "views": "ten"}', "plain, flip, six"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_fix(foreign, name, content, message):
    (foreign / name).unlink()
    if isinstance(content, dict):
        np.savez(foreign / name, **content)
    elif content:
        (foreign / name).write_text(content)
    with pytest.raises(cifar_jax.InputError, match=message):
        cifar_jax.load(foreign)
