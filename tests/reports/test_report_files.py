import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from planted_runs import HOSTILE, planted_run, planted_split, split_of

from cifar_jax import files
from cifar_jax.cli import main
from cifar_jax.console import printable
from cifar_jax.reports import evidence, findings
from cifar_jax.reports.blocks import Gallery, Matrix
from cifar_jax.reports.build import build_report, compose
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.chart import ticks
from cifar_jax.reports.markdown import escape

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def markdown_of(run):
    build_report(run)
    return (run.root / "report.md").read_text("utf-8")


def block_of(run, kind):
    blocks = [block for section in compose(Facts.read(run)).sections for block in section.blocks]
    return next(block for block in blocks if isinstance(block, kind))


def test_the_report_gives_the_runs_figures(tmp_path):
    run = planted_run(tmp_path, test=planted_split([100, 100, 0], [0.9, 0.7, 0]))
    text = markdown_of(run)
    assert "right on 160 of 200 test images" in text
    assert "| Accuracy | 95.00% | 95.00% | 80.00% |" in text
    recall, precision = "70.0% (60.4% to 78.1%)", "87.5% (78.5% to 93.1%)"
    assert f"| dog | owl (30) | 100 | {recall} | 80 | {precision} | 77.8% |" in text
    assert "| owl | – | absent | – | 30 | – | – |" in text
    assert "Top-" not in text
    assert "best: epoch 2" in (run.figures / "accuracy.svg").read_text("utf-8")
    links = re.findall(r"!\[.*?\]\((.*?)\)", text)
    assert sorted(tmp_path / link for link in links) == sorted(run.figures.iterdir())


@pytest.mark.parametrize(
    ("absent", "said"),
    [
        (["test"], "1,200 validation images"),
        (["validation"], "It is uncalibrated"),
        (["validation", "test"], "the model has seen every one"),
    ],
)
def test_a_missing_split_is_owned_up_to(tmp_path, absent, said):
    assert said in markdown_of(planted_run(tmp_path, **dict.fromkeys(absent)))


def test_a_perfect_score_on_one_image(tmp_path):
    run = planted_run(tmp_path, test=planted_split([1, 0, 0], 1))
    assert "There is no mistake" in markdown_of(run)


def test_a_cell_holds_its_own_pictures_and_mistakes_come_surest_first(tmp_path):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (600, 8, 8, 3), np.uint8)
    labels, logits = rng.integers(0, 3, 600), rng.normal(size=(600, 3)).astype(np.float32)
    run = planted_run(tmp_path, test=(split_of(images, labels), logits))
    guesses = logits.argmax(axis=1)
    surest = np.argsort(-np.exp(logits).max(axis=1) / np.exp(logits).sum(axis=1))

    cell = block_of(run, Matrix).cells["2-0"]
    expected = [place for place in surest if (labels[place], guesses[place]) == (2, 0)]
    assert cell.title == f"{len(expected)} pictures labelled owl, predicted cat"
    assert np.array_equal([p.image for p in cell.pictures], images[expected[:12]])
    mistakes = [str(place) for place in surest if labels[place] != guesses[place]]
    assert [p.source for p in block_of(run, Gallery).pictures] == mistakes[:24]


@pytest.mark.parametrize(
    ("classes", "side", "count"), [(10, 32, 10000), (120, 32, 10000), (20, 128, 900)]
)
def test_the_page_stays_under_5_mb_even_for_noise(tmp_path, classes, side, count):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (count, side, side, 3), np.uint8)
    pair = split_of(images, rng.integers(0, classes, count)), rng.normal(size=(count, classes))
    few = planted_split([1] * classes, 1)
    run = planted_run(
        tmp_path, list(map(str, range(classes))), train=few, validation=few, test=pair
    )
    build_report(run)
    assert run.report.stat().st_size < 5e6


def test_hostile_names_stay_text_in_markdown_and_figures(tmp_path):
    skipped = {"skipped": [{"path": HOSTILE[1] + "\udcff", "reason": HOSTILE[3]}]}
    run = planted_run(tmp_path, HOSTILE, skipped, {"data.source": HOSTILE[0]})
    inline = [part for token in MARKDOWN.parse(markdown_of(run)) for part in token.children or ()]
    kinds = {"text", "image", "strong_open", "strong_close", "code_inline"}
    assert {part.type for part in inline} <= kinds
    assert {printable(name) for name in HOSTILE} <= {part.content for part in inline}
    for figure in run.figures.glob("*.svg"):
        tags = {element.tag.partition("}")[2] for element in ElementTree.parse(figure).iter()}
        assert tags <= {"svg", "rect", "text", "polyline", "circle"}
    page = run.report.read_text("utf-8")
    assert page.count("<script") == 2
    assert "<img src=x" not in page


@quick
@given(st.text("\\`*_[]()<>|&~$#!-+=:/;\n a", min_size=1).filter(lambda t: t == t.strip()))
def test_escaped_markdown_reads_back_as_it_was(text):
    _, inline, _ = MARKDOWN.parse(escape(text))
    assert [(part.type, part.content) for part in inline.children] == [("text", printable(text))]


@quick
@given(
    st.lists(st.floats(-1e300, 1e300) | st.floats(0, 10), min_size=1, max_size=5),
    st.sampled_from(["number", "whole"]),
)
def test_ticks_span_the_values(values, unit):
    found = ticks(np.array(values), unit)
    slack = 1e-6 * (found[-1] - found[0])
    assert 2 <= len(found) <= 7
    assert found[0] - slack <= min(values) <= max(values) <= found[-1] + slack


def test_a_moved_run_rebuilds_alike_without_jax(tmp_path):
    run = planted_run(tmp_path / "first")
    moved = shutil.copytree(run.root, tmp_path / "second")
    build_report(run)
    code = "import sys, cifar_jax.commands.report as r; r.report(sys.argv[1]); print(*sys.modules)"
    assert b"jax" not in subprocess.check_output([sys.executable, "-c", code, moved]).split()
    assert (moved / "report.html").read_bytes() == run.report.read_bytes()


def test_recording_test_later_keeps_the_other_splits(tmp_path):
    run = planted_run(tmp_path, test=None)
    evidence.record(run, "abc", {"test": planted_split([2] * 3, 1)})
    assert [len(evidence.load(run, name, 1).labels) for name in ("validation", "test")] == [1200, 6]


def test_a_finding_about_earlier_weights_is_dropped(tmp_path):
    run = planted_run(tmp_path)
    files.write_bytes(run.model / "weights.safetensors", b"old")
    findings.save(run, "explain", findings.Finding({}, np.zeros(0, np.uint8)))
    assert len(findings.load(run, "explain")) == 1
    files.write_bytes(run.model / "weights.safetensors", b"new")
    assert findings.load(run, "explain") == []


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("config.json", "not a run folder"),
        ("metrics.json", "has not finished"),
        ("history.csv", "cannot read"),
        ("analysis/test.npz", "cannot read"),
    ],
)
def test_a_missing_file_is_one_error_line(tmp_path, capsys, name, said):
    planted_run(tmp_path)
    (tmp_path / name).unlink()
    assert main(["report", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
