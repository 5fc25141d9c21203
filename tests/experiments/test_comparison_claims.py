"""A comparison claims no more than its runs can show."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

import cifar_jax
from cifar_jax.reports.comparison import Comparison


@pytest.fixture(scope="module")
def swept(tiny, tmp_path_factory):
    """Two rates, of which the first is recorded as having had a loss of 1e24."""
    folder = tmp_path_factory.mktemp("claims") / "sweep"
    grid = {"optimizer.learning_rate": [1e-6, 0.01]}
    result = cifar_jax.sweep(tiny(train__epochs=2), folder, grid=grid, test="none")
    history = folder / result.rows[0]["runs"][0] / "history.csv"
    header, first, *rest = (line.split(",") for line in history.read_text().splitlines())
    first[header.index("train_loss")] = "1e24"
    history.write_text("".join(",".join(cells) + "\n" for cells in (header, first, *rest)))
    return folder


def test_a_setting_whose_loss_exploded_comes_last(swept, tmp_path):
    comparison = cifar_jax.compare(swept)
    assert [row["settings"]["optimizer.learning_rate"] for row in comparison.rows] == [0.01, 1e-6]
    assert [row[-1] for row in comparison.tables()[0].rows] == ["", "exploded"]
    comparison.save(tmp_path / "page.html")
    assert "whose loss exploded are not drawn" in (tmp_path / "page.html").read_text("utf-8")


def test_the_images_groups_reach_the_interval_and_the_test(swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    for shift, file in enumerate(folder.glob("*/analysis/validation.npz")):
        with np.load(file) as saved:
            arrays = dict(saved)
        arrays["predictions"] = (arrays["labels"] + shift) % 3  # all right, or all wrong
        np.savez(file, **arrays | {"groups": np.arange(30) // 10})
    comparison = cifar_jax.compare(folder)
    best, other = comparison.rows[comparison.best], comparison.rows[1 - comparison.best]
    expected = stats.binomtest(3, 3).proportion_ci(method="wilson")
    assert best["images_ci95"] == pytest.approx(list(expected))
    assert other["against"]["p_images"] == 2 / 2**3
    assert "30 validation images in 3 groups. It cannot be told apart" in comparison.headline()


def test_the_headline_names_the_rows_that_the_best_does_not_clearly_beat():
    differences = [None, ("worse", 0.001), ("unclear", 0.3), (None, 0.001), (None, 0.4)]
    rows = [
        {
            "accuracy": 0.9,
            "images_ci95": [0.8, 0.95],
            "against_best": each and {"verdict": each[0], "p_images": each[1]},
        }
        for each in differences
    ]
    assert Comparison("validation", 100, rows, 0).headline() == (
        "#1 has the highest mean on the 100 validation images. It cannot be told apart from #3 or "
        "#5. One seed cannot show that its lead over #4 holds. On other validation images its "
        "90.00% could be 80.0% to 95.0%."
    )


def test_the_runs_caveats_follow_the_table(swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    for number, row in enumerate(cifar_jax.compare(folder).rows):
        file = folder / row["runs"][0] / "metrics.json"
        caveats = ["Both are flattered.", *["One is more so."] * number]
        file.write_text(json.dumps(json.loads(file.read_text()) | {"caveats": caveats}))
    comparison = cifar_jax.compare(folder)
    assert str(comparison).endswith("\nwarning: Both are flattered.\nwarning: #2: One is more so.")
    comparison.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8").count("Both are flattered.") == 1
