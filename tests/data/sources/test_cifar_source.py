import dataclasses
import hashlib
import http.server
import os
import pickle
import shutil
import threading
from functools import partial

import numpy as np
import pytest
from data_samples import load, noise, real, sizes, write

from cifar_jax.data.sources import cifar
from cifar_jax.errors import CifarJaxError, InputError

IMAGES, LABELS, NAMES = noise("cifar", (10, 32, 32, 3)), [1, 0] * 5, ["worm", "apple"]
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(10, -1)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty data folder, for sets with ten images a batch. Its mirror does not exist."""
    monkeypatch.setenv("CIFAR_JAX_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("CIFAR_JAX_MIRROR", (tmp_path / "no mirror").as_uri())
    for name, full in cifar.SETS.items():
        batches = {split: dict.fromkeys(files, 10) for split, files in full.batches.items()}
        monkeypatch.setitem(cifar.SETS, name, dataclasses.replace(full, batches=batches))
    return tmp_path / "home"


def binary_100(home):
    for name in ("train", "test"):
        content = np.c_[[19] * 10, LABELS, PLANES].astype(np.uint8).tobytes()
        write(home / f"cifar-100-binary/{name}.bin", content)
    write(home / "cifar-100-binary/fine_label_names.txt", "\n".join(NAMES))
    return home


def python_10(home, protocol=2):
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        batch = pickle.dumps({b"data": PLANES, b"labels": LABELS}, protocol)
        write(home / "cifar-10-batches-py" / name, batch)
    meta = {b"label_names": [name.encode() for name in NAMES]}
    write(home / "cifar-10-batches-py/batches.meta", pickle.dumps(meta, protocol))
    return home


def assert_right(dataset):
    test = dataset.splits["test"]
    assert dataset.classes == tuple(NAMES) and test.labels.tolist() == LABELS
    assert np.array_equal(test.images(), IMAGES)


def test_the_binary_edition_by_name_and_by_path(home):
    binary_100(home)
    assert_right(load("cifar100"))
    assert_right(load(home / "cifar-100-binary"))
    os.truncate(home / "cifar-100-binary/train.bin", 5 * 3074)
    with pytest.raises(InputError, match=r"train\.bin should hold 10"):
        load("cifar100")


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_python_edition_as_an_archive_in_place(home, tmp_path, protocol):
    shutil.make_archive(home / "cifar-10-python", "gztar", python_10(tmp_path / "made", protocol))
    assert_right(load("cifar10"))


def test_a_pickle_runs_no_code(home, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(python_10(home) / "cifar-10-batches-py/test_batch", pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="asks to run"):
        load("cifar10")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def served(home, tmp_path, monkeypatch):
    """The archive that a loopback mirror serves."""
    path = tmp_path / "mirror/cifar-100-binary.tar.gz"
    shutil.make_archive(path.parent / "cifar-100-binary", "gztar", binary_100(tmp_path / "made"))
    content = path.read_bytes()
    published = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    cifar.SETS["cifar100"] = dataclasses.replace(cifar.SETS["cifar100"], **published)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("CIFAR_JAX_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield path
        server.shutdown()


def test_a_download_happens_once(served):
    assert_right(load("cifar100"))
    served.unlink()
    assert_right(load("cifar100"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "404"),
        (lambda path: os.truncate(path, 100), "ended after 100"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "SHA-256"),
        (lambda path: path.write_bytes(path.read_bytes() * 2), "SHA-256"),
    ],
)
def test_a_bad_download_leaves_nothing(home, served, spoil, cause):
    spoil(served)
    with pytest.raises(CifarJaxError, match=f"{cause}.*CIFAR_JAX_MIRROR"):
        load("cifar100")
    assert not list(home.iterdir())


def test_real_cifar10():
    raw = np.fromfile(real("cifar-10-batches-bin") / "test_batch.bin", np.uint8).reshape(10_000, -1)
    dataset = load("cifar10")
    assert sizes(dataset) == {"train": 45_000, "validation": 5_000, "test": 10_000}
    train, validation, test = dataset.splits.values()
    assert np.bincount(validation.labels).tolist() == [500] * 10
    assert len(validation) == 5_000 and not np.isin(validation.hashes, train.hashes).any()
    assert len(test.unseen()) == 10_000
    found = train.fingerprint, validation.fingerprint, test.fingerprint
    assert found == ("2b1902cc919765ca", "8daf351ec2c535c3", "e49e9ef7a64e9e44")
    assert np.array_equal(test.labels, raw[:, 0]) and dataset.classes[test.labels[0]] == "cat"
    assert np.array_equal(test.images()[:, 3, 5, 2], raw[:, 1 + 2 * 1024 + 3 * 32 + 5])
    # Published figures rest on this split, so it must never move.
    assert validation.fingerprint == "8daf351ec2c535c3"
