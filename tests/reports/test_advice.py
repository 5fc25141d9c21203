from dataclasses import replace

import pytest
from planted_runs import planted_run, planted_split

from cifar_jax.reports.advice import advice
from cifar_jax.reports.facts import Facts

EVEN = [400] * 3
POOR = planted_split(EVEN, 0.6)
LEAKS = {"leaks": {"count": 2, "examples": [["a", "b"]], "splits": [["train", "test"]]}}
UNEVEN = planted_split([1000, 8, 8], [0.99, 0.75, 0.75])
PLANTED = {
    "Overfitting": {"train": planted_split(EVEN, 1), "validation": POOR, "test": POOR},
    "Underfitting": {"train": POOR, "validation": POOR, "test": POOR},
    "A weak class": {"validation": planted_split(EVEN, [1, 0.72, 1])},
    "Leakage between splits": {"data": LEAKS},
    "Too few test images to tell": {"test": planted_split([20] * 3, 0.95)},
    "These figures are optimistic": {"test": None},
    "Test is harder than validation": {"test": planted_split(EVEN, 0.8)},
    "Large classes flatter the accuracy": {"validation": UNEVEN},
    "Confidence is not to be trusted": {"test": planted_split(EVEN, 0.95, confidence=0.7)},
}
NEAR_MISSES = {
    "a gap that so few images cannot prove": {"validation": planted_split([8] * 3, 0.87)},
    "two mistakes in a class of ten": {"validation": planted_split([10] * 3, [1, 1, 0.8])},
    "a weak class in test only": {"test": planted_split(EVEN, [1, 0.8, 1])},
    "noise that is not there to be learnt": {
        "train": planted_split(EVEN, 0.7),
        "data": {"label_noise": 0.27},
    },
    "classes balanced already": {"validation": UNEVEN, "config": {"data.balance": "weights"}},
}


def titles(folder, **planted):
    return [note.title for note in advice(Facts.read(planted_run(folder, **planted)))]


def test_a_clean_run_gets_no_advice(tmp_path):
    assert titles(tmp_path) == []


@pytest.mark.parametrize("title", PLANTED)
def test_a_planted_fault_gets_its_advice_and_no_other(tmp_path, title):
    assert titles(tmp_path, **PLANTED[title]) == [title]


def test_a_score_on_images_trained_on_is_called_that(tmp_path):
    facts = Facts.read(planted_run(tmp_path))
    seen = replace(facts.scores, all_trained_on=True)
    facts = replace(facts, metrics=replace(facts.metrics, test=seen))
    assert [note.title for note in advice(facts)] == ["These figures are not held out"]


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_a_near_miss_gets_none(tmp_path, case):
    assert titles(tmp_path, **NEAR_MISSES[case]) == []


def test_the_weak_class_is_named_with_its_recall(tmp_path):
    (note,) = advice(Facts.read(planted_run(tmp_path, **PLANTED["A weak class"])))
    assert "dog (72.0% of 400 images; 67.4% to 76.2%)" in note.seen
    assert "cat" not in note.seen
