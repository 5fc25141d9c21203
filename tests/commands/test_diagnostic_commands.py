"""`explain`, `robustness` and `audit`, on models that are really trained."""

import csv
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.commands.audit import audit
from cifar_jax.commands.explain import explain, heat_maps
from cifar_jax.commands.robustness import robustness
from cifar_jax.config import default_config
from cifar_jax.data.loading import load_dataset
from cifar_jax.errors import InputError
from cifar_jax.experiments import cross_validation

SIDE = 16
CORNER, CENTRE = np.s_[:4, -4:], np.s_[6:10, 6:10]
MISLABELLED = 6  # the first so many images of the test split
SMALL_CNN = {"widths": (16, 32), "batch_norm": True}
OWN_NETWORK = """
import flax.linen as nn

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.Conv(8, (3, 3), padding=1)(x))
        return nn.Dense(self.num_classes)(x.mean(axis=(1, 2)))
"""


def marked(count, place, seed):
    """Noise, with a patch whose colour gives the class away."""
    images = np.random.default_rng(seed).integers(60, 196, (count, SIDE, SIDE, 3), np.uint8)
    labels = np.arange(count) % 3
    images[:, *place] = 255 * np.eye(3)[labels, None, None]
    return images, labels


def marked_config(folder, place, name="cnn", args=None):
    arrays = {}
    for seed, (split, count) in enumerate({"train": 192, "val": 60, "test": 60}.items()):
        images, labels = marked(count, place, seed)
        if split == "test":
            labels[:MISLABELLED] = (labels[:MISLABELLED] + 1) % 3
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    np.savez(folder / "marked.npz", **arrays)
    config = default_config()
    config.data.source = str(folder / "marked.npz")
    config.model.name, config.model.args = name, SMALL_CNN if args is None else args
    config.optimizer.learning_rate = 0.01
    config.train.update(epochs=8, batch_size=32, monitor="loss")
    return config


def trained(folder, place=CORNER, **model):
    return cifar_jax.train(marked_config(folder, place, **model), folder / "run").workdir


@pytest.fixture(scope="module")
def shortcut(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("shortcut"))


@pytest.fixture(scope="module")
def own_network(tmp_path_factory):
    source = tmp_path_factory.mktemp("own") / "net.py"
    source.write_text(OWN_NETWORK)
    run = trained(source.parent, name=f"{source}:Net", args={})
    source.unlink()
    return run


def printed(capsys, *words):
    assert main(list(map(str, words))) == 0
    return capsys.readouterr().out


def report_text(run):
    return (run / "report.md").read_text("utf-8")


def points_at_corner(result, method):
    peaks = [row["peaks"][method] for row in result["images"]]
    return np.mean([bool(peak) and peak["x"] > 2 / 3 and peak["y"] < 1 / 3 for peak in peaks])


def test_explain_points_at_the_shortcut(shortcut, capsys):
    result = json.loads(printed(capsys, "explain", shortcut, "--format=json"))
    assert points_at_corner(result, "occlusion") == points_at_corner(result, "Grad-CAM") == 1
    assert "## Where it looks" in report_text(shortcut)


def test_explain_takes_a_file_and_a_class_and_keeps_its_folder_private(shortcut, tmp_path, capsys):
    Image.fromarray(marked(2, CORNER, 9)[0][1]).save(picture := tmp_path / "green.png")
    output = tmp_path / "why.png"
    text = printed(capsys, "explain", shortcut, picture, f"--output={output}")
    assert text.splitlines()[1].split()[:2] == [str(picture), "1"]
    assert text.splitlines()[1].endswith("top right")
    assert Image.open(output).width > 3 * 160
    (row,) = explain(shortcut, [picture], "2")["images"]
    assert (row["class"], row["confidence"]) == (
        "2",
        cifar_jax.load(shortcut).probabilities(picture)[0, 2],
    )
    assert "green.png" in report_text(shortcut)
    assert str(tmp_path) not in (shortcut / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="exists already"):
        explain(shortcut, [picture], output=picture)


@pytest.mark.slow
def test_grad_cam_equals_pytorchs(own_network):
    torch = pytest.importorskip("torch")
    classifier = cifar_jax.load(own_network)
    weights = {name: torch.tensor(np.array(w)) for name, w in classifier.model.weights.items()}
    kernel, bias = (weights[f"params/Conv_0/{part}"] for part in ("kernel", "bias"))
    for image, label in zip(*marked(3, CORNER, 9), strict=True):
        x = (torch.tensor(image) - weights["preprocessing/mean"]) / weights["preprocessing/std"]
        x = x.reshape(image.shape).permute(2, 0, 1).requires_grad_()
        features = torch.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding=1).relu()
        logits = features.mean((1, 2)) @ weights["params/Dense_0/kernel"]
        (gradient,) = torch.autograd.grad(logits[label], features)
        cam = (gradient.mean((1, 2), keepdim=True) * features).sum(0).relu().detach().numpy()
        found = heat_maps(classifier, image, label)["Grad-CAM"]
        assert found == pytest.approx(cam / cam.max(), abs=1e-4)


@pytest.mark.slow
def test_a_users_own_network_needs_no_source_file(own_network):
    result = explain(own_network)
    assert points_at_corner(result, "occlusion") == points_at_corner(result, "Grad-CAM") == 1
    fgsm, pgd = (change["levels"][2] for change in robustness(own_network)["changes"][-2:])
    assert pgd["accuracy"] <= fgsm["accuracy"]


@pytest.mark.slow
def test_a_dense_network_gets_occlusion_and_an_honest_one_no_shortcut_advice(tmp_path):
    run = trained(tmp_path, CENTRE, name="ioc", args={})
    assert explain(run)["methods"] == ["occlusion"]
    robustness(run)
    assert "no feature map" in report_text(run)
    assert "## What breaks it" in report_text(run)
    assert "may use a shortcut" not in report_text(run)


def test_robustness_exposes_the_shortcut(shortcut, capsys):
    result = json.loads(printed(capsys, "robustness", shortcut, "--format=json"))
    accuracy = {c["name"]: [level["accuracy"] for level in c["levels"]] for c in result["changes"]}
    assert (result["split"], result["count"], result["clean"]["accuracy"]) == ("validation", 60, 1)
    assert accuracy["centre hidden"][1] == 1
    assert accuracy["background hidden"][2] < 0.5
    assert "The model may use a shortcut" in report_text(shortcut)


def test_audit_of_a_held_out_split_lists_the_wrong_labels_first(shortcut, capsys):
    text = printed(capsys, "audit", shortcut, "--split=test", "--format=csv")
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) == 60
    first = {(row["id"], row["label"], row["suggestion"]) for row in rows[:MISLABELLED]}
    assert first == {(str(i), str((i + 1) % 3), str(i % 3)) for i in range(MISLABELLED)}
    assert float(rows[MISLABELLED - 1]["score"]) > 0.5 > float(rows[MISLABELLED]["score"])
    assert "agreed with 90.0% of the labels" in report_text(shortcut)


@pytest.mark.slow
def test_audit_finds_planted_noise_in_the_training_split(tmp_path):
    config = cifar_jax.get_config("quickstart")
    config.train.epochs = 1
    true = load_dataset(config.data).splits["train"]
    truth = dict(zip(true.ids, map(str, true.labels), strict=True))
    config.data.label_noise = 0.1
    rows = audit(cifar_jax.train(config, tmp_path))
    assert sorted(row.id for row in rows) == sorted(truth)
    assert np.mean([row.suggestion == truth[row.id] for row in rows[:100]]) >= 0.9
    assert np.mean([row.label != truth[row.id] for row in rows[:100]]) >= 0.9


@pytest.mark.parametrize("folds", [2, 5])
def test_no_image_is_scored_by_a_model_that_trained_on_it(tmp_path, monkeypatch, folds):
    dataset = load_dataset(marked_config(tmp_path, CORNER).data)
    dataset.splits["train"] = dataset.splits["train"].take(np.arange(250) % 192)  # with copies
    scored = []

    def spying_fit(setup, run, cache):
        (learnt,) = setup.dataset.splits.values()

        def split_logits(split):
            assert not set(map(bytes, split.images())) & set(map(bytes, learnt.images()))
            assert len(split) + len(learnt) == 250
            scored.extend(split.ids)
            return split.images()[:, 0, -1] / 255, None

        return SimpleNamespace(classifier=SimpleNamespace(split_logits=split_logits))

    monkeypatch.setattr(cross_validation, "fit", spying_fit)
    probabilities = cross_validation.cross_validated(dataset, folds)
    assert sorted(scored) == sorted(dataset.splits["train"].ids)
    assert np.array_equal(probabilities.argmax(axis=1), np.arange(250) % 3)


def test_a_proxy_model_whose_first_weights_know_the_images_is_refused(shortcut, tmp_path):
    stored = json.loads(Path(shortcut, "config.json").read_text())
    stored["model"]["init_from"] = os.fspath(shortcut)
    (tmp_path / "knowing.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="trained on these images"):
        audit(shortcut, proxy_model=str(tmp_path / "knowing.json"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("explain --class=zebra", "no class 'zebra'"),
        ("explain missing.png", "does not exist"),
        ("robustness --limit=0", "at least 1"),
        ("audit --folds=1", "at least 2"),
        ("audit --folds=100", "too few"),
        ("audit --split=test --folds=3", "leave out --folds"),
        ("audit --stand-in=nothing", "no recipe"),
    ],
)
def test_bad_input_is_one_error_line(shortcut, capsys, words, said):
    command, *rest = words.split()
    assert main([command, str(shortcut), *rest]) == 2
    assert said in capsys.readouterr().err.splitlines()[-1]
