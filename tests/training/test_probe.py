"""The linear probe, on a tiny backbone: the first layers of a run that has seen other pictures."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cifar_jax
from cifar_jax.analysis.linear_head import cross_validated_logits
from cifar_jax.cli import main
from cifar_jax.config import DataConfig, checked
from cifar_jax.data.loading import load_dataset
from cifar_jax.errors import InputError
from cifar_jax.inference.backbone import Backbone
from cifar_jax.reports import evidence
from cifar_jax.reports.advice import advice
from cifar_jax.reports.facts import Facts
from cifar_jax.runs.folder import Run


def write(folder, images, labels, names=None):
    for image, label, name in zip(images, labels, names or range(len(labels)), strict=True):
        path = folder / "abc"[label] / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


@pytest.fixture(scope="module")
def photos(blobs, tmp_path_factory):
    return write(tmp_path_factory.mktemp("photos"), *blobs(36, seed=10))


@pytest.fixture(scope="module")
def probe(configured, tiny_run, photos):
    base = {"model__init_from": tiny_run.workdir, "data__source": photos}
    return lambda **changes: configured("probe", **base | changes)


@pytest.fixture(scope="module")
def run(probe, tmp_path_factory):
    return cifar_jax.train(probe(), tmp_path_factory.mktemp("probe"))


def test_few_pictures_are_all_scored_out_of_fold_and_then_all_fitted(run, photos, tiny_run):
    scores, model = run.metrics["validation"], cifar_jax.load(run)
    assert (scores["count"], scores["cross_validation_folds"], run.metrics["test"]) == (36, 5, None)
    for path, array in cifar_jax.load(tiny_run).model.weights.items():
        assert np.array_equal(model.model.weights[path], array) != ("head" in path)

    train = load_dataset(DataConfig(source=str(photos), cross_validate_below=100)).splits["train"]
    assert np.isin(train.hashes, model.model.trained_on).all()
    network = model.model.network
    features = Backbone(network.name, network.args, model.model.weights, (8, 8, 3)).of_split(train)
    folded, fitted = (evidence.load(Run(run.workdir), n, 1).logits for n in ("validation", "train"))
    expected = cross_validated_logits(features, train.labels, 3, groups=train.groups)
    np.testing.assert_allclose(folded, expected, atol=1e-4)
    # The whole network that ships gives what the head gave on the cached features.
    np.testing.assert_allclose(model.logits(train.images()), fitted, atol=1e-3)


def test_everything_says_that_the_figure_is_cross_validated(run, photos, tiny_run, capsys):
    again = [str(photos), f"--config.model.init_from={tiny_run.workdir}"]
    for words in (["train", *again, f"--workdir={run.workdir}"], ["evaluate", str(run.workdir)]):
        assert main(words) == 0
        printed = capsys.readouterr().out
        assert "cross-validated accuracy" in printed and "validation accuracy" not in printed
    report = (run.workdir / "report.md").read_text()
    assert "Cross-validated accuracy" in report
    assert "validation images" not in report and "best epoch" not in report
    assert "cross-validated" in cifar_jax.compare([run]).caveats[-1]


def test_no_command_scores_the_model_on_what_it_was_fitted_to(run, photos, blobs, tmp_path):
    assert cifar_jax.evaluate(run)["nll"] == run.metrics["validation"]["nll"]
    for attempt in (
        lambda: cifar_jax.evaluate(run, split="test"),
        lambda: cifar_jax.evaluate(run, photos),
        lambda: cifar_jax.evaluate(run, photos, "validation"),
    ):
        with pytest.raises(InputError, match="--data=SOURCE"):
            attempt()
    assert main(["robustness", str(run.workdir)]) == 2
    mixed = write(shutil.copytree(photos, tmp_path / "mixed"), *blobs(6, seed=11), list("uvwxyz"))
    for split in (None, "validation"):  # The second is what `robustness` asks for.
        scores = cifar_jax.evaluate(run, mixed, split)
        assert (scores["count"], scores["left_out_as_trained_on"]) == (6, 36)


def test_only_new_pictures_meet_the_backbone(run, probe, photos, blobs, tmp_path, capsys):
    changed = write(shutil.copytree(photos, tmp_path / "more"), *blobs(2, seed=12), ["x", "y"])
    (changed / "a/0.png").rename(changed / "b/0.png")
    cifar_jax.train(probe(data__source=changed), tmp_path / "run")
    assert "features: 2 computed, 36 reused" in capsys.readouterr().err


def test_the_users_splits_are_kept(probe, blobs, tmp_path):
    for seed, (name, count) in enumerate({"train": 18, "test": 6}.items(), 20):
        write(tmp_path / "data" / name, *blobs(count, seed))
    config = probe(data__source=tmp_path / "data")
    metrics = cifar_jax.train(config, tmp_path / "two").metrics
    assert (metrics["validation"]["count"], metrics["test"]["count"]) == (18, 6)

    write(tmp_path / "data/val", *blobs(9, 22))
    metrics = cifar_jax.train(config, tmp_path / "three").metrics
    assert [metrics[name]["count"] for name in ("train", "validation", "test")] == [18, 9, 6]
    assert "cross_validation_folds" not in metrics["validation"]


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({"cross_validate_below": 4}, {"train": 36}),
        ({"cross_validate_below": 3}, {"train": 28, "validation": 4, "test": 4}),
        ({"cross_validate_below": 99, "test_fraction": 0.25}, {"train": 27, "test": 9}),
    ],
)
def test_a_split_is_cut_if_it_is_large_enough_or_was_asked_for(photos, changes, sizes):
    splits = load_dataset(DataConfig(source=str(photos), **changes)).splits
    assert {name: len(split) for name, split in splits.items()} == sizes


def test_copies_cannot_lift_coin_toss_labels_above_chance(probe, blobs, tmp_path):
    images, labels = blobs(30, seed=30)[0], np.random.default_rng(0).integers(2, size=30)
    source = write(tmp_path / "data", images.repeat(3, axis=0), labels.repeat(3))
    result = cifar_jax.train(probe(data__source=source, data__group_by="copies"), tmp_path / "run")
    scores = result.metrics["validation"]
    assert scores["group_count"] == 30 and scores["accuracy_ci95"][0] < 0.5

    facts = Facts.read(Run(result.workdir))
    for each, titles in {
        5: ["More pictures would help most"],
        25: ["More pictures would help most", "Not photographs? Try training from scratch"],
        200: ["Try fine-tuning", "Not photographs? Try training from scratch"],
    }.items():
        facts.data["splits"]["train"]["per_class"] = [each, each]
        said = [note.title for note in advice(facts)]
        assert [t for t in said if "Try" in t or "More pictures" in t] == titles
        assert "Overfitting" not in said


@pytest.mark.parametrize(
    ("labels", "words"), [([0, 1], "no class has two"), ([0, 0, 1, 1, 2], "Add pictures of c")]
)
def test_a_class_of_one_picture_is_explained(probe, blobs, tmp_path, labels, words):
    source = write(tmp_path / "data", blobs(len(labels), seed=40)[0], labels)
    metrics = cifar_jax.train(probe(data__source=source), tmp_path / "run").metrics
    assert words in " ".join(metrics["caveats"])
    assert (metrics["validation"] is None) == (len(labels) == 2)


def test_pictures_that_the_backbone_trained_on_do_not_count(probe, blobs, tmp_path):
    images, labels = map(np.concatenate, zip(blobs(96, seed=0), blobs(9, seed=50), strict=True))
    source = write(tmp_path / "data", images[90:], labels[90:])
    scores = cifar_jax.train(probe(data__source=source), tmp_path / "run").metrics["validation"]
    assert (scores["count"], scores["left_out_as_trained_on"]) == (9, 6)


def test_a_sweep_ranks_cross_validated_probes(probe, tmp_path):
    grid = {"train.head_penalty": [1000.0, 0.01]}
    comparison = cifar_jax.sweep(probe(), tmp_path, grid=grid)
    assert comparison.rows[comparison.best]["settings"] == {"train.head_penalty": 0.01}
    assert comparison.rows[0]["against"]["p_seeds"] == 0  # A probe needs no second seed for that.
    assert json.loads((tmp_path / "comparison.json").read_text())["caveats"]


def test_a_lost_model_is_fitted_again(run, probe, tmp_path):
    copy = shutil.copytree(run.workdir, tmp_path / "run")
    shutil.rmtree(copy / "model")
    cifar_jax.train(probe(), copy)
    assert (copy / "model/model.json").read_text() == (run.workdir / "model/model.json").read_text()


@pytest.mark.parametrize(
    ("recipe", "changes", "words"),
    [
        ("probe", {"train__epochs": 3}, "train.epochs has no effect"),
        ("probe", {"augment__flip": True}, "augment.flip has no effect"),
        ("probe", {"model__init_from": None}, "--config=scratch"),
        ("scratch", {"data__cross_validate_below": 9}, "is for train.method=linear_probe"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(configured, recipe, changes, words):
    with pytest.raises(InputError, match=words):
        checked(configured(recipe, **changes))


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "train photos/"), ([""], "is empty"), (["a", "--config.data.source=b"], "not both")],
)
def test_train_needs_one_source_or_a_recipe(words, message, capsys):
    assert main(["train", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_other_commands_take_a_cross_validated_run(run, blobs, tmp_path, capsys):
    folder = shutil.copytree(run.workdir, tmp_path / "run")
    new, bundle = write(tmp_path / "new", *blobs(12, seed=60)), tmp_path / "model.zip"
    for words in (
        ["predict", folder, new],
        ["explain", folder],
        ["audit", folder],
        ["robustness", folder, f"--data={new}"],
        ["grade", folder, "--config.grade.score_range=(0,1)"],
        ["export", folder, "--format=onnx", f"--output={tmp_path / 'model.onnx'}"],
        ["export", folder, "--format=stablehlo", f"--output={tmp_path / 'model.stablehlo'}"],
        ["export", folder, "--format=bundle", f"--output={bundle}"],
    ):
        assert main(list(map(str, words))) == 0, capsys.readouterr().err
    assert "cross-validated accuracy" in capsys.readouterr().out  # from `grade`
    assert (
        json.loads(next((folder / "analysis").glob("robustness*.json")).read_text())["count"] == 12
    )
    assert cifar_jax.evaluate(bundle, new)["count"] == 12
    assert cifar_jax.evaluate(bundle)["cross_validation_folds"] == 5
