import json
import subprocess
import sys

import numpy as np
import pytest
from data_samples import encoded, noise, plant, write
from PIL import Image

from cifar_jax.cli import main
from cifar_jax.config import default_config


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    """Runs the command from inside a small source with one fault of each kind."""
    root = plant(tmp_path / "set", "train/a", "train/b", "val/a", "val/b", count=3)
    write(root / "train/a/bad.png", b"")
    write(root / "train/b/twin.png", encoded(noise("train/a/0.png")))
    write(root / "val/a/leak.png", encoded(noise("train/a/1.png")))
    config = default_config()
    config.augment.flip = True
    recipe = write(tmp_path / "recipe.json", config.to_json())
    monkeypatch.chdir(root)

    def run(*options):
        assert main(["inspect", ".", f"--config={recipe}", *options]) == 0
        return capsys.readouterr().out

    return run


def test_json_has_the_counts_and_faults_and_the_sheet_is_no_new_class(inspect):
    found = json.loads(inspect("--format=json"))
    assert found["splits"]["train"]["classes"] == {"a": 3, "b": 4}
    assert found["skipped"] == [{"path": "train/a/bad.png", "reason": "the file is empty"}]
    assert found["leaks"]["examples"] == [["train/a/1.png", "val/a/leak.png"]]
    assert found["conflicts"]["examples"] == [["train/a/0.png", "train/b/twin.png"]]
    with Image.open(found["contact_sheet"]) as sheet:
        colours = {tuple(pixel) for pixel in np.asarray(sheet)[::4, ::4].reshape(-1, 3)}
    assert {tuple(pixel) for pixel in noise("train/b/2.png").reshape(-1, 3)} <= colours

    lines = [" ".join(line.split()) for line in inspect().splitlines()]
    assert lines[:4] == ["class train validation", "a 3 4", "b 4 3", "total 7 7"]
    assert "val/a/leak.png (validation) repeats train/a/1.png (train)" in lines


def test_loading_imports_nothing_heavy():
    program = (
        "import sys; from cifar_jax.config import default_config;"
        "from cifar_jax.data.loading import load_dataset;"
        "data = default_config().data; data.source = 'digits'; load_dataset(data);"
        "assert not {'jax', 'pyarrow', 'sklearn', 'tensorflow_datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
