"""What the report, the model card and the commands' last lines say of a figure."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from planted_runs import planted_run, planted_split, split_of

from cifar_jax.analysis.metrics import score, weak_classes
from cifar_jax.cli import main
from cifar_jax.commands.train import Result
from cifar_jax.reports import evidence
from cifar_jax.reports.build import compose
from cifar_jax.reports.cautions import run_warnings, split_warnings
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.markdown import to_markdown
from cifar_jax.reports.sharing import shareable
from cifar_jax.runs.records import to_json

CAVEAT = "There are too few subfolders to cut by, so the figure may be too high."


def sections_of(facts):
    text = to_markdown(compose(facts), "figures")[0]
    return dict(part.split("\n\n", 1) for part in text.split("\n## ")[1:])


def planted_sections(folder, **planted):
    return sections_of(Facts.read(planted_run(folder, **planted)))


def scores_of(counts, recalls, classes=("good", "bad")):
    split, logits = planted_split(counts, recalls)
    return score(logits, split.labels, classes)


@pytest.fixture
def last_lines(monkeypatch, capsys):
    """What `train` prints when it ends with this run."""

    def printed(run, *options):
        result = Result(run.root, json.loads(run.metrics.read_text()))
        monkeypatch.setattr("cifar_jax.commands.train.train", lambda *_: result)
        assert main(["train", "--config=quickstart", *options]) == 0
        return capsys.readouterr().out

    return printed


def test_train_says_that_a_class_is_never_predicted(tmp_path, last_lines):
    run = planted_run(tmp_path, ("good", "bad"), test=planted_split([180, 20], [1, 0]))
    said = (
        "On the 200 test images, the model never predicts bad (20 images). Always naming the "
        "commonest class, good, would score 90.0%, and 90.0% is not clearly above that."
    )
    assert f"warning: {said}\n" in last_lines(run)
    assert said in json.loads(last_lines(run, "--format=json"))["warnings"]
    sections = sections_of(Facts.read(run))
    assert said in sections["Verdict"]
    assert said in sections["Model card"]


@pytest.mark.parametrize(
    ("counts", "recalls", "more", "said"),
    [
        ([200, 200], 0.52, {}, "would score 50.0%, and 52.0% is not clearly above"),
        ([10, 10], 0.9, {}, "anywhere from 69.9% to 97.2%"),
        ([400, 0], 0.9, {}, "None of the 400 test images is of bad"),
        ([1000, 100], [1, 0.5], {}, "75.0% when every class counts the same"),
        ([200, 200], 0.9, {"left_out_as_trained_on": 7}, "leave out 7 test images"),
        ([200, 200], 0.9, {"all_trained_on": True}, "has seen all 400 test images"),
        ([200, 200], 0.9, {"caveats": [CAVEAT]}, CAVEAT),
    ],
)
def test_each_fault_of_a_figure_gets_one_warning(counts, recalls, more, said):
    (warning,) = split_warnings("test", to_json(scores_of(counts, recalls)) | more)
    assert said in warning


def test_a_sound_run_gets_no_warning(tmp_path, last_lines):
    assert "warning" not in last_lines(planted_run(tmp_path))


def test_caveats_come_first(tmp_path):
    facts = Facts.read(planted_run(tmp_path, caveats=[CAVEAT], test=None))
    assert run_warnings(facts)[0] == CAVEAT
    sections = sections_of(facts)
    assert CAVEAT in sections["Verdict"].splitlines()[0]
    assert CAVEAT in sections["Model card"].splitlines()[0]


@pytest.mark.parametrize("seen_test", [False, True])
def test_a_training_figure_is_never_the_result(tmp_path, last_lines, seen_test):
    run = planted_run(tmp_path, validation=None, **({} if seen_test else {"test": None}))
    if seen_test:
        metrics = json.loads(run.metrics.read_text())
        metrics["test"]["all_trained_on"] = True
        run.metrics.write_text(json.dumps(metrics))
    sections = sections_of(Facts.read(run))
    for text in (last_lines(run), sections["Verdict"], sections["Model card"]):
        assert "Nothing held out was scored" in text
        assert "95.0" not in text


def test_groups_are_saved_and_named_beside_each_count(tmp_path, last_lines):
    split, logits = planted_split([24, 18, 18], 1)
    grouped = replace(split, groups=np.arange(60) // 6), logits
    run = planted_run(tmp_path, validation=grouped, test=grouped)
    assert evidence.load(run, "test", 1).groups.tolist() == grouped[0].groups.tolist()
    assert "100.00% of 60 images in 10 groups (95% interval 72.25% to" in last_lines(run)
    sections = sections_of(Facts.read(run))
    assert "60 test images in 10 groups" in sections["Model card"]
    assert "| 24 in 4 groups | 100.0% (51.0% to 100.0%) |" in sections["Classes"]
    assert "| 0.9 | 60 in 10 groups | 100.0% | 100.0% (72.2% to 100.0%) |" in sections["Confidence"]


def test_classes_that_cannot_be_told_apart_are_not_ranked(tmp_path):
    sections = planted_sections(tmp_path, test=planted_split([2, 1000, 1000], [1, 0.8, 0.78]))
    places = [sections["Classes"].index(f"\n| {name} |") for name in ("cat", "dog", "owl")]
    assert places == sorted(places)
    assert "| 2 | 100.0% (34.2% to 100.0%) |" in sections["Classes"]
    assert "no class to be clearly weaker" in sections["Model card"]


def test_a_clearly_weak_class_comes_first(tmp_path):
    sections = planted_sections(tmp_path, test=planted_split([200] * 3, [0.9, 0.95, 0.6]))
    assert sections["Classes"].index("\n| owl |") < sections["Classes"].index("\n| cat |")
    assert "clearly lower for owl (60.0% of 200 images; 53.1% to 66.5%)." in sections["Model card"]


def test_even_two_images_can_show_that_a_class_is_weaker():
    assert [row.name for row in weak_classes(scores_of([18, 2], [1, 0]))] == ["bad"]
    assert weak_classes(scores_of([18, 2], [1, 0.5])) == []


def test_balancing_is_not_advised_to_a_run_that_has_it(tmp_path):
    planted = {"test": planted_split([180, 20], [1, 0]), "config": {"data.balance": "weights"}}
    verdict = planted_sections(tmp_path, classes="ab", **planted)["Verdict"]
    assert "never predicts" in verdict
    assert "data.balance" not in verdict


def test_equally_good_classes_are_seldom_called_weak():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        counts = rng.integers(2, 60, 6)
        alarms += bool(
            weak_classes(scores_of(counts, rng.binomial(counts, 0.8) / counts, "abcdef"))
        )
    assert alarms <= 10


def doubtful_below(confidence):
    """Of 400 images, 100 have this confidence and are a coin toss. The rest are sure and right."""
    odds = np.repeat([confidence, 0.995], [100, 300])
    labels = np.arange(400) % 2
    guesses = np.where(np.arange(400) < 50, 1 - labels, labels)
    logits = np.log(odds / (1 - odds))[:, None] * np.eye(2)[guesses]
    return split_of(np.zeros((400, 8, 8, 3), np.uint8), labels), logits


def test_the_threshold_is_chosen_on_validation(tmp_path):
    planted = {"validation": doubtful_below(0.65), "test": doubtful_below(0.92)}
    text = planted_sections(tmp_path, classes="ab", **planted)["Confidence"]
    assert "| 0.7 | 300 | 75.0% | 100.0% (98.7% to 100.0%) |" in text
    assert text.rstrip().endswith("--threshold=0.7")


@pytest.mark.parametrize("validation", [None, planted_split([200, 200], 0.9)])
def test_no_threshold_is_suggested_without_grounds_in_validation(tmp_path, validation):
    planted = {"validation": validation, "test": doubtful_below(0.65)}
    assert "--threshold" not in planted_sections(tmp_path, classes="ab", **planted)["Confidence"]


def test_the_data_section_tells_of_groups_and_shares_no_path(tmp_path):
    source = "/home/Jo Smith/scans"
    groups = {"count": 9, "grouped": 40, "largest": 6, "evidence": [f"Used {source}/list.csv."]}
    data = {"groups": groups, "set_aside": ["60 masks.", "Also /home/Jo Smith/notes here."]}
    planted = {"data": data, "config": {"data.source": source}, "caveats": [f"See {source} first."]}
    facts = Facts.read(planted_run(tmp_path, **planted))
    text = sections_of(facts)["Data"]
    assert "40 pictures share a group with another. There are 9 groups in all" in text
    assert "Jo Smith/notes" in text
    shared = shareable(facts)
    assert "Smith" not in json.dumps([shared.data, to_json(shared.metrics), sections_of(shared)])
    assert shared.caveats == ["See scans first."]
    assert "Used scans/list.csv.\n\n60 masks." in sections_of(shared)["Data"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "losses", [[2.3, 1e24], [1e24, 1e24], [0, 5e-324], [-1.7e308, 1.7e308], [1.7e308], [np.inf, 1]]
)
def test_any_loss_can_be_drawn(losses):
    series = Series("loss", range(len(losses)), losses, "red")
    chart = line_chart([series], Axis("Epoch", "whole"), Axis("Loss"))
    dots = [float(dot.get("cy")) for dot in ElementTree.fromstring(chart).findall("{*}circle")]
    assert len(dots) == len(losses)
    assert all(66 <= y <= 256 for y in dots)
