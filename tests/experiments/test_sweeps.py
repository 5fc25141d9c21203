"""`sweep`, `compare` and `grade`, on one small sweep."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import cifar_jax
from cifar_jax.cli import main
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.experiments.repeats import differing
from cifar_jax.experiments.space import Space
from cifar_jax.training import engine, setup

RATES = {"optimizer.learning_rate": [1e-5, 0.02, 1e36]}


def read(path):
    return json.loads(Path(path).read_text())


def counting(patch, module, name):
    calls, function = [], getattr(module, name)
    patch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@pytest.fixture(scope="module")
def config(tiny):
    return tiny(model__name="ioc", model__args={"widths": (8,), "convex": False}, train__epochs=3)


@pytest.fixture(scope="module")
def swept(config, tmp_path_factory):
    return cifar_jax.sweep(config, tmp_path_factory.mktemp("sweep"), grid=RATES, seeds=3)


def test_it_chooses_on_validation_and_tests_only_the_winner(swept):
    slow, good = swept.rows
    assert swept.best == 1 and len(swept.failures) == 3
    assert cifar_jax.compare(swept).failures == swept.failures and "1e+36" in min(swept.failures)
    assert all("diverged" in cause for cause in swept.failures.values())
    assert (slow["settings"], good["seeds"]) == ({"optimizer.learning_rate": 1e-5}, [0, 1, 2])
    losers, winners = ([read(f"{run}/metrics.json") for run in r["runs"]] for r in swept.rows)
    assert [m["test"] for m in losers] == [None] * 3 and "test" not in slow
    assert good["test"]["accuracies"] == pytest.approx([m["test"]["accuracy"] for m in winners])
    scores = [[m["validation"]["accuracy"] for m in side] for side in (losers, winners)]
    assert slow["accuracies"] == pytest.approx(scores[0])
    assert slow["against"]["p_seeds"] == pytest.approx(stats.ttest_ind(*scores, equal_var=False)[1])
    assert slow["against"]["verdict"] == "worse"


def test_a_trial_is_the_run_that_train_would_make(swept, tmp_path):
    trial = Path(swept.rows[1]["runs"][2])
    alone = cifar_jax.train(cifar_jax.get_config(trial / "config.json"), tmp_path).workdir
    assert read(alone / "model/model.json") == read(trial / "model/model.json")


def test_it_resumes_and_seeds_share_data_and_code(config, swept, tmp_path, monkeypatch):
    folder = shutil.copytree(swept, tmp_path / "moved")
    compiles, loads = (
        counting(monkeypatch, engine, "compiled"),
        counting(monkeypatch, setup, "load_dataset"),
    )
    starts = counting(monkeypatch, engine.Engine, "initial_state")
    again = cifar_jax.sweep(config, folder, grid={"optimizer.learning_rate": [0.02]}, seeds=6)
    assert again.rows[0]["accuracies"][:3] == swept.rows[1]["accuracies"]
    assert (len(starts), len(loads)) == (3, 1)
    assert len(compiles) == 3  # the initial state, the steps and the rates, once each


def test_folds_in_shards(config, tmp_path, capsys):
    (tmp_path / "config.json").write_text(config.to_json())
    words = ["sweep", f"--config={tmp_path}/config.json", f"--workdir={tmp_path}/s", "--folds=3"]
    for shard, finished in (("1/2", 1), ("0/2", 3)):
        assert main([*words, f"--shard={shard}", "--format=json"]) == 0
        assert len(list(tmp_path.glob("s/*/metrics.json"))) == finished
        result = json.loads(capsys.readouterr().out)
        assert (result is None) == (finished == 1)
    (row,) = result["rows"]
    ids = [np.load(f"{run}/analysis/validation.npz")["ids"] for run in row["runs"]]
    assert sorted(np.concatenate(ids).astype(int)) == list(range(96)) and result["images"] == 96
    each = [read(f"{run}/metrics.json")["validation"]["accuracy"] for run in row["runs"]]
    assert row["accuracy"] == pytest.approx(np.mean(each)) and row["accuracy_ci95"] is None


def test_without_validation_a_sweep_cuts_its_own(configured, tmp_path):
    config = configured("ioc", data__source="digits", train__epochs=1)
    config.eval.test = False
    result = cifar_jax.sweep(config, tmp_path)
    assert result.images == 180 and "test" not in result.rows[0]


def test_a_sweep_in_which_everything_fails(config, swept, tmp_path):
    with pytest.raises(CifarJaxError, match="diverged"):
        cifar_jax.sweep(config, tmp_path, grid={"optimizer.learning_rate": [1e36]})


def test_a_setting_with_an_unfinished_seed_is_left_out(swept, tmp_path, capsys):
    folder = shutil.copytree(swept, tmp_path / "copy")
    (folder / Path(swept.rows[1]["runs"][0]).name / "metrics.json").unlink()
    (row,) = cifar_jax.compare(folder).rows
    assert row["settings"] == {"optimizer.learning_rate": 1e-5}
    assert "4 of the 9 trials" in capsys.readouterr().err


def test_editing_the_network_stops_the_sweep(config, tmp_path, monkeypatch):
    source = "from cifar_jax.models import IOC\nclass Net(IOC):\n    activation: str = '{}'\n"
    (tmp_path / "net.py").write_text(source.format("relu"))
    own = config.copy_and_resolve_references()
    own.model.name = f"{tmp_path}/net.py:Net"
    monkeypatch.setattr(
        "cifar_jax.commands.sweep.run_trial",
        lambda *_, **__: (tmp_path / "net.py").write_text(source.format("elu")),
    )
    with pytest.raises(InputError, match="code changed while the sweep ran"):
        cifar_jax.sweep(own, tmp_path / "s", grid={"model.args.widths": [(4,), (5,)]})


def test_a_fingerprint_is_shown_only_where_no_setting_explains_it():
    code = "inputs.code"
    explained = [{"model.args.width": 1, code: "a"}, {"model.args.width": 2, code: "b"}]
    assert differing(explained) == ["model.args.width"]
    assert differing([*explained, {"model.args.width": 2, code: "c"}])[-1] == code
    assert differing([{"train.epochs": 1, code: "a"}, {"train.epochs": 2, code: "b"}])[-1] == code


def test_steps_add_up_and_variants_do_not():
    steps = {"a": {"augment.crop": 2}, "b": {"augment.flip": True}}
    variants = {"c": {"augment.mixup": 1}, "d": {"augment.cutmix": 1}}
    configs = Space(steps=steps, variants=variants).configs(cifar_jax.get_config("cnn"))
    found = [
        (c.name, *(c.augment[k] for k in ("crop", "flip", "mixup", "cutmix"))) for c in configs
    ]
    assert found == [
        ("cnn", 0, False, 0, 0),
        ("a", 2, False, 0, 0),
        ("b", 2, True, 0, 0),
        ("c", 2, True, 1, 0),
        ("d", 2, True, 0, 1),
    ]


def test_random_draws_fill_their_ranges_and_stay_put():
    ranges = {"optimizer.learning_rate": "log:1e-5:1e-1", "train.epochs": "int:1:3"}
    many, few = (
        Space(random=ranges, draws=n).configs(cifar_jax.get_config("cnn")) for n in (200, 5)
    )
    logs = np.log10([config.optimizer.learning_rate for config in many])
    assert stats.kstest(logs, stats.uniform(-5, 4).cdf).pvalue > 0.01
    assert {config.train.epochs for config in many} == {1, 2, 3}
    assert [c.to_dict() for c in few] == [c.to_dict() for c in many[:5]]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--grid=optimizer.lr=1,2"], "unknown config key optimizer.lr"),
        (["--grid=train.epochs=1,-2"], "train.epochs is -2"),
        (["--grid=train.epochs"], "KEY=VALUE"),
        (["--grid=seed=1,2", "--random=seed=int:1:9"], "swept twice"),
        (["--random=optimizer.learning_rate=log:0:1"], "LOW above 0"),
        (["--grid=model.args.widths=(8,8),(8,0)"], "widths is (8, 0)"),
        (["--grid=data.split_seed=1,2"], "different validation images"),
        (["--step=augment.crop=1"], "NAME: KEY=VALUE"),
        (["--seeds=99999"], "at most 10,000"),
        (["--folds=1"], "data.folds is 1"),
        (["--shard=2/2"], "from 0 to N - 1"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_training(words, cause, tmp_path, capsys):
    assert main(["sweep", "--config=quickstart", f"--workdir={tmp_path}/s", *words]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "s").exists()


def test_one_seed_gets_no_verdict_and_a_copy_is_no_second_seed(swept, tmp_path, capsys):
    runs = [row["runs"][0] for row in swept.rows]
    runs += [str(shutil.copytree(run, tmp_path / str(n))) for n, run in enumerate(runs)]
    assert main(["compare", *runs, f"--output={tmp_path}/page.html"]) == 0
    header, first, *_ = capsys.readouterr().out.splitlines()
    assert header.split()[:3] == ["#", "optimizer.learning_rate", "Seeds"]
    assert first.endswith("none: one seed") and "Test" not in header
    assert "Validation loss" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_runs_scored_on_other_labels_are_not_ranked(config, swept, blobs_file, tmp_path):
    arrays = dict(np.load(blobs_file))
    arrays["y_val"][0] = 1
    np.savez(tmp_path / "other.npz", **arrays)
    other = config.copy_and_resolve_references()
    other.data.source = str(tmp_path / "other.npz")
    with pytest.raises(InputError, match="different validation images or labels"):
        cifar_jax.compare([swept, cifar_jax.train(other, tmp_path / "run")])


def test_the_gates_decide_the_exit_status(tiny_run, capsys):
    run, accuracy = str(tiny_run.workdir), tiny_run.metrics["test"]["accuracy"]
    limits = {"min_accuracy": accuracy, "min_depth": 1, "max_parameters": 627}
    words = [f"--config.grade.{key}={value}" for key, value in limits.items()]
    assert tiny_run.metrics["parameters"] == 627 and main(["grade", run, *words]) == 0
    assert main(["grade", run, *words, "--config.grade.max_parameters=626"]) == 1
    assert "does not meet the requirement for parameters" in capsys.readouterr().err
    assert main(["grade", run, "--config=deep", "--format=json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert [gate["passed"] for gate in result["gates"]] == [False, True, False]
    assert result["score"] == 0
    assert main(["grade", run]) == 2 and "has no requirements" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("depth", "validation", "test", "score"),
    [(17, 0.95, 0.935, 60), (15, 0.99, 0.95, 120), (17, 0.9, 0.93, 0), (14, 0.99, 0.99, 0)],
)
def test_deeps_score(depth, validation, test, score, tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    metrics, network = read(folder / "metrics.json"), read(folder / "analysis/network.json")
    metrics["validation"]["accuracy"], metrics["test"]["accuracy"] = validation, test
    (folder / "metrics.json").write_text(json.dumps(metrics))
    (folder / "analysis/network.json").write_text(json.dumps(network | {"depth": depth}))
    assert cifar_jax.grade(folder, cifar_jax.get_config("deep"))["score"] == score


def test_a_bundle_is_graded_as_its_run(tiny_run, tmp_path):
    cifar_jax.export(tiny_run, "bundle", tmp_path / "a.zip")
    deep = cifar_jax.get_config("deep")
    found = cifar_jax.grade(tmp_path / "a.zip", deep)
    assert found == cifar_jax.grade(tiny_run, deep) | {"source": "blobs.npz"}
    assert main(["grade", str(tmp_path / "a.zip"), "--config.grade.min_depth=1"]) == 0


def test_new_gates_do_not_make_a_new_run(tiny, tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    again = cifar_jax.train(tiny(eval__tta="six", grade__min_depth=2), folder)
    assert again.metrics == tiny_run.metrics and not cifar_jax.grade(again)["passed"]
