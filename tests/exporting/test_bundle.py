import json
import shutil
import zipfile

import numpy as np
import pytest
from saved_models import noise, saved_model
from test_export_command import Waves

import cifar_jax
from cifar_jax.commands.export import export
from cifar_jax.inference.opening import find_model
from cifar_jax.reports import findings
from cifar_jax.reports.sharing import without_paths
from cifar_jax.runs.folder import Run
from cifar_jax.training.starting_point import StartingPoint


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.workdir, tmp_path / "run")


def change(path, group, **values):
    content = json.loads(path.read_bytes())
    content[group] |= values
    path.write_text(json.dumps(content))


def bundled(run, **options):
    (path,) = export(run, "bundle", run.parent / "out.zip", overwrite=True, **options).files
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pictures(files):
    """The picture files, and whether the page has any inside."""
    names = {name for name in files if name.endswith((".png", ".npz"))} - {"splits.npz"}
    return names, b"data:image/" in files["report.html"]


def test_a_bundle_predicts_and_scores_as_its_run(run, blobs_file, tiny_run):
    files, path, images = bundled(run), run.parent / "out.zip", noise((8, 8, 3))
    assert {"MODEL_CARD.md", "config.json", "metrics.json", "report.html"} <= files.keys()
    assert b"cifar-jax audit" not in files["report.md"]  # it would need the whole run
    assert cifar_jax.load(path).predict(images) == cifar_jax.load(run).predict(images)
    for source in (path, run / "model"):
        metrics = cifar_jax.evaluate(source, blobs_file, "test")
        assert metrics["nll"] == pytest.approx(tiny_run.metrics["test"]["nll"])
        with pytest.raises(cifar_jax.InputError, match="--data=SOURCE"):
            cifar_jax.evaluate(source)
    assert set(run.parent.iterdir()) == {run, path}


def test_own_pictures_stay_out_unless_asked_for(run):
    explained = {"path": "me.jpg", "class": "0", "confidence": 0.5}
    result = {"methods": ["occlusion"], "images": [explained]}
    findings.save(Run(run), "explain", findings.Finding(result, noise((2, 8, 8, 3), 1)))
    assert pictures(bundled(run)) == (set(), False)
    assert "figures/explanations.png" in pictures(bundled(run, with_pictures=True))[0]
    change(run / "config.json", "data", source="cifar10")
    names, in_page = pictures(bundled(run))
    assert in_page and "figures/explanations.png" not in names


def test_no_path_gets_in_and_the_source_is_only_to_read(run, tmp_path, blobs_file, capsys):
    saved_model(run / "model", Waves, None, (8, 8, 3))
    home = tmp_path / "Jo Bloggs"
    change(run / "config.json", "model", name=f"{home}/net.py:Waves", init_from=f"{home}/start")
    (run / "predictions.csv").write_text(f"id,label\n{home}/a.jpg,0\n")
    bundled(run)
    assert "does not hold its network's source" in capsys.readouterr().err
    (run / "source").mkdir()
    (run / "source/net.py").write_text("raise SystemExit('ran')")
    files = bundled(run)
    assert files["source/net.py"] == b"raise SystemExit('ran')"
    for private in (tmp_path, blobs_file.parent, "Bloggs", __file__):
        assert not [name for name, content in files.items() if str(private).encode() in content]
    assert b"origin and licence are not recorded" in files["MODEL_CARD.md"]
    assert len(cifar_jax.load(tmp_path / "out.zip").predict(noise((8, 8, 3)))) == 7


def test_the_card_follows_pretrained_weights_through_an_earlier_run(run, tmp_path):
    parent = shutil.copytree(run, tmp_path / "parent")
    change(parent / "config.json", "model", init_from="timm/resnet18.a1_in1k")
    change(run / "config.json", "model", init_from=str(parent))
    assert b"timm" not in bundled(run)["MODEL_CARD.md"]  # it no longer has the weights it gave
    digest = StartingPoint(find_model(parent).weights).digest
    change(run / "run.json", "inputs", initial_weights=digest)
    card = bundled(run)["MODEL_CARD.md"].decode().replace("\\", "")
    assert "run parent. That was fine-tuned from timm/resnet18.a1_in1k, licence Apache-2.0" in card


def test_paths_are_cut_and_other_text_is_kept():
    paths = ["/a b/c", r"C:\Users\jo\c", r"\\host\share\c", "~/c", "../jo/c"]
    assert without_paths(paths) == ["c"] * 5
    assert without_paths("PosixPath('/a b/c') or /d/e, 1/2") == "PosixPath('c') or e, 1/2"
    kept = {"classes": ["/m/03"], "freeze": "/bias$", "source": "data/cats", "from": "timm/x"}
    assert without_paths(kept) == kept


@pytest.mark.parametrize(
    ("member", "message"), [("../model.json", "points outside"), ("cat.jpg", "holds no model")]
)
def test_another_zip_is_refused(member, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr(member, np.zeros(4).tobytes())
    with pytest.raises(cifar_jax.InputError, match=message):
        cifar_jax.load(tmp_path / "other.zip")
