import numpy as np
import pytest

import cifar_jax
from cifar_jax.config import default_config
from cifar_jax.data.loading import load_dataset
from cifar_jax.errors import InputError


def load(source, **keys):
    data = default_config().data
    data.update(source=str(source), **keys)
    return load_dataset(data)


def test_a_noisy_run_shows_its_last_epoch_beside_its_best(tiny, blobs_file, tmp_path):
    config = tiny(
        model__name="ioc",
        model__args={"convex": False, "widths": (128,)},
        data__label_noise=0.6,
        train__epochs=25,
        train__monitor="loss",
    )
    run = cifar_jax.train(config, tmp_path)
    noise, data = run.metrics["label_noise"], load(blobs_file, label_noise=0.6)
    train = data.splits["train"]
    wrong = train.labels != np.arange(96) % 3
    answers = cifar_jax.load(run).logits(train.images()).argmax(axis=1)

    assert noise["changed"] == wrong.mean()
    assert noise["best"]["epoch"] == run.metrics["best_epoch"] < noise["last"]["epoch"] == 25
    assert noise["best"]["wrong_labels_memorised"] == (answers == train.labels)[wrong].mean() < 0.9
    assert noise["best"]["validation_accuracy"] == run.metrics["validation"]["accuracy"]
    assert noise["last"]["wrong_labels_memorised"] == 1
    last_row = (tmp_path / "history.csv").read_text().splitlines()[-1].split(",")
    assert noise["last"]["validation_accuracy"] == float(last_row[4])
    assert "Validation was clean" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("name", ["one.npy", "one.npz", "two.npz:worse", "table.csv"])
def test_labels_come_from_a_file_for_training_alone(name, tmp_path):
    clean = load("digits")
    others = np.random.default_rng(0).integers(10, size=1797)
    np.save(tmp_path / "one.npy", others)
    np.savez(tmp_path / "one.npz", others)
    np.savez(tmp_path / "two.npz", clean=others * 0, worse=others)
    rows = "".join(f"{place};{label}\r\n" for place, label in enumerate(others))
    (tmp_path / "table.csv").write_text(f"\ufeffId;Label\r\n{rows}", encoding="utf-8")

    noisy = load("digits", label_file=str(tmp_path / name))
    train = noisy.splits["train"]
    np.testing.assert_array_equal(train.labels, others[train.ids.astype(int)])
    assert noisy.facts["label_noise"] == (train.labels != clean.splits["train"].labels).mean()
    for split in ("validation", "test"):
        assert noisy.splits[split].fingerprint == clean.splits[split].fingerprint


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", np.zeros(1437, int), "each of the source's 1,797"),
        ("a.npy", np.full(1797, 10), "the class '?10"),
        ("a.npy", np.array({"worse_label": [1]}), "never a pickle"),
        ("a.csv", "id,label\n5,3\n9999,3\n", "line 3: no training image has the id '9999'"),
        ("a.csv", "id,label\n", "and rows under it"),
        ("a.csv", "id,label\n5,3\n5,4\n", "line 3: '5' needs exactly one label"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(name, content, cause, tmp_path):
    path = tmp_path / name
    path.write_text(content) if isinstance(content, str) else np.save(path, content)
    with pytest.raises(InputError, match=cause):
        load("digits", label_file=str(path))


@pytest.mark.slow
def test_cifar_10n_changes_the_published_share(real_data):
    name = f"{real_data}/cifar10n-labels.npz"
    for array, share in (("clean_label", 0), ("aggre_label", 0.090), ("worse_label", 0.402)):
        data = load("cifar10", label_file=f"{name}:{array}", val_fraction=0.0)
        assert data.facts["label_noise"] == pytest.approx(share, abs=5e-4)
