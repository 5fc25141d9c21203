"""Logits too large to hold are read in blocks, and give the same figures."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import cifar_jax
from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.analysis.metrics import score
from cifar_jax.data.dataset import Split
from cifar_jax.errors import CifarJaxError
from cifar_jax.inference import logit_tables
from cifar_jax.reports import evidence
from cifar_jax.reports.figures.confusion import Confusion
from cifar_jax.runs.folder import Run


def use_small_blocks(monkeypatch, values):
    monkeypatch.setattr(logit_tables, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(logit_tables, "BLOCK_VALUES", values)


def split_of(images, labels):
    places = np.arange(len(labels))
    return Split(images, places, labels, places.astype(str), places[:, None].astype(np.uint64))


def test_logits_in_a_file_give_the_same_figures(tiny_run, blobs, monkeypatch):
    classifier, split = cifar_jax.load(tiny_run), split_of(*blobs(50, seed=7))

    def figures():
        logits, plain = classifier.split_logits(split)
        temperature = fit_temperature(logits, split.labels)
        return score(logits, split.labels, "abc", temperature), plain.tolist()

    whole = figures()
    use_small_blocks(monkeypatch, 21)
    assert figures() == whole


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_temporary_folder_is_named(monkeypatch):
    use_small_blocks(monkeypatch, 21)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    with (
        pytest.raises(CifarJaxError, match=r"No space left on device.*TMPDIR"),
        logit_tables.LogitTable((2, 3)) as table,
    ):
        table.append(np.zeros((2, 3)))


def test_no_step_holds_all_the_logits(tmp_path, monkeypatch):
    rng, count, classes = np.random.default_rng(0), 2000, 2000
    logits = rng.standard_normal((count, classes), np.float32)
    split = split_of(np.zeros((count, 2, 2, 3), np.uint8), rng.permutation(count))
    names, run = list(map(str, range(classes))), Run(tmp_path)
    use_small_blocks(monkeypatch, 50_000)

    tracemalloc.start()
    try:
        evidence.record(run, names, {"test": (split, logits)})
        saved = evidence.load(run, "test", fit_temperature(logits, split.labels))
        scores = score(saved.logits, saved.labels, names, saved.temperature)
        assert saved.confidence.mean() == pytest.approx(scores.mean_confidence)
        Confusion.of(saved.labels, saved.predictions, classes)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < logits.nbytes / 2
    with np.load(saved.file) as arrays:
        np.testing.assert_array_equal(arrays["logits"], logits)
