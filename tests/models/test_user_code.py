"""A user's network runs its own helper files, and a run keeps a copy that can be imported."""

import importlib
import shutil
import sys

import flax.linen as nn
import pytest
from stepping import network_of

import cifar_jax

NET = """
import flax.linen as nn
{imports}

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        {late_imports}
        return nn.Dense(self.num_classes)(nn.Dense(width())(x.mean(axis=(1, 2))))
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def net(imports="", late_imports=""):
    return NET.format(imports=imports, late_imports=late_imports)


def helper(width):
    return f"def width():\n    return {width}\n"


@pytest.fixture
def network(configured, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: network_of(configured("cnn", model__name=name), (8, 8, 3), 3)


def width_of(network):
    return network.structure.layers[0].shape[0]


@pytest.mark.parametrize(
    "source",
    [
        net("from blocks import width"),
        net(late_imports="from blocks import width"),
        net("import importlib; width = importlib.import_module('blocks').width"),
    ],
    ids=["at the top", "in a method", "by importlib"],
)
def test_each_network_has_its_own_helpers(source, network, tmp_path):
    for folder, width in (("small", 4), ("big", 9)):
        write(tmp_path / folder, {"net.py": source, "blocks.py": helper(width)})
    path = sys.path[:]
    small, big = network("small/net.py:Net"), network("big/net.py:Net")
    assert (width_of(small), width_of(big)) == (4, 9)
    assert small.source.files == {"net.py": source.encode(), "blocks.py": helper(4).encode()}
    assert small.source_hash != big.source_hash
    assert small.source_hash == network("small/net.py:Net").source_hash
    assert "blocks" not in sys.modules and sys.path == path


@pytest.mark.parametrize("name", ["net.py:Net", "net:Net", "nets.model:Net"])
def test_an_edit_counts_at_once(name, network, tmp_path, monkeypatch):
    files = {"net.py": net("from blocks import width"), "blocks.py": helper(4)}
    write(tmp_path, files | {"nets/model.py": files["net.py"]})
    monkeypatch.syspath_prepend(tmp_path)
    programs_own = importlib.import_module("blocks")
    try:
        before = network(name)
        write(tmp_path, {"blocks.py": helper(5)})  # the same size, and likely the same second
        after = network(name)
        assert sys.modules["blocks"] is programs_own
    finally:
        del sys.modules["blocks"]
    assert (width_of(before), width_of(after)) == (4, 5)
    assert before.source_hash != after.source_hash and before.helpers_hash != after.helpers_hash


def test_the_runs_source_can_be_imported(tiny, network, tmp_path, capsys):
    files = {
        "nets/__init__.py": "",
        "nets/model.py": net("from .parts.sizes import width"),
        "nets/parts/sizes.py": "from constants import WIDTH\n" + helper("WIDTH"),
        "constants.py": "import math\nWIDTH = 6\n",
    }
    write(tmp_path, files | {"unrelated.py": ""})
    config = tiny(model__name="nets.model:Net", model__args={}, train__epochs=1)
    cifar_jax.train(config, tmp_path / "run")
    said = capsys.readouterr().err
    assert "lacks" not in said and said.count("device: CPU") == 1
    source = tmp_path / "run/source"
    assert {file.relative_to(source).as_posix() for file in source.rglob("*.py")} == set(files)

    shutil.rmtree(tmp_path / "nets")
    (tmp_path / "constants.py").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(source)
        assert width_of(network("nets.model:Net")) == 6
    assert width_of(network("run/source/nets/model.py:Net")) == 6


def test_a_class_given_in_python_brings_its_helpers(network, tmp_path, monkeypatch):
    write(tmp_path, {"mine.py": net("from sizes import width\nimport tqdm"), "sizes.py": helper(4)})
    monkeypatch.syspath_prepend(tmp_path)
    try:
        source = network(importlib.import_module("mine").Net).source
    finally:
        del sys.modules["mine"], sys.modules["sizes"]
    assert set(source.files) == {"mine.py", "sizes.py"}
    assert source.missing == ["the package tqdm, which is installed here"]


def test_a_notebooks_class_is_said_to_be_missing(tiny, tmp_path, capsys):
    class Net(nn.Module):
        __module__ = "__main__"
        num_classes: int

        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(self.num_classes)(x.mean(axis=(1, 2)))

    cifar_jax.train(tiny(model__name=Net, model__args={}, train__epochs=1), tmp_path)
    assert "source/, lacks the class Net, which a notebook" in capsys.readouterr().err
