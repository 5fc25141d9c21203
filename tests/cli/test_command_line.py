import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cifar_jax
from cifar_jax.cli import COMMANDS, main
from cifar_jax.config import apply_overrides, checked, recipe_names, reference
from cifar_jax.devices import compiling
from cifar_jax.files import csv_text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=cnn --config.trian.epochs=3", "trian.epochs; did you mean train.epochs"),
        ("--config=cnn --config.eval.tta false", r"--config.eval.tta=VALUE"),
        ("--config=cnn --config.train.batch_size=-4", "train.batch_size is -4; it must be a whole"),
        ("--config=cnn --config.train.epochs=2.5", "train.epochs is 2.5"),
        ("--config=cnn --config.train.epochs=true", "train.epochs is True"),
        ("--config=cnn --config.optimizer.learning_rate=nan", "learning_rate is 'nan'"),
        ("--config=cnn --config.optimizer.name=adan", "one of adamw, adam, sgd, muon"),
        ("--config=cnn --config.train=3", "unknown config key train"),
        ("--config=fast --config.optimizer.groups.head.rate=1", "optimizer.groups.head.rate_scale"),
        ("--config=cnn --config.model.name=vgg", "one of cnn, resnet"),
        ("--config=cnn --config.model.name=absent.py:Net", "cannot load model.name absent.py:Net"),
        ("--config=cnn --config.model.args.width=3", "no argument 'width'.*widths"),
        ("--config=resnet --config.model.args.stem=big", "model.args.stem is 'big'"),
        ("--config=quickstart --config.model.freeze=nothing", "matches no parameter"),
        (
            "--config=mlp --config.data.source=digits --config.data.image_size=16 "
            "--config.augment.sizes=0.5,1",
            "augment.sizes=1",
        ),
        ("--config=cnn --config.data.source=nowhere/", "nowhere"),
        ("--config=cnn --epochs=3", "unrecognized arguments: --epochs=3"),
        ("--config=cnm", "no recipe or config file 'cnm'.*cnn"),
        ("", "--config"),
    ],
)
def test_a_bad_config_gets_one_line_and_no_folder(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert re.fullmatch(f"((images|10 classes|splits): .*\n)*error: .*{message}.*\n", err)
    assert not list(tmp_path.iterdir())


def test_a_label_out_of_range_is_refused_before_training(blobs, tmp_path, capsys):
    images, labels = blobs(30)
    np.savez(
        tmp_path / "d.npz", x_train=images, y_train=labels, x_test=images[:3] // 2, y_test=[0, 1, 7]
    )
    assert (
        main(
            [
                "train",
                "--config=cnn",
                f"--config.data.source={tmp_path}/d.npz",
                f"--workdir={tmp_path}/run",
            ]
        )
        == 2
    )
    assert "7" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_overrides_are_read_by_their_keys_kind():
    config = cifar_jax.get_config("cnn_tuned")
    texts = {
        "data.source": "2024",
        "data.image_size": "96,128",
        "eval.tta": "False",
        "augment.sizes": "1",
        "optimizer.clip_norm": "1e-1",
        "model.name": "resnet",
        "model.args.widths": "8,16",
    }
    apply_overrides(config, texts)
    config = checked(config)
    assert (config.data.source, config.data.image_size, config.eval.tta) == (
        "2024",
        (96, 128),
        False,
    )
    assert (config.augment.sizes, config.optimizer.clip_norm) == ((1,), 0.1)
    assert config.model.args.to_dict() == {"widths": (8, 16)}


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_is_valid_and_named_after_its_file(recipe):
    assert checked(cifar_jax.get_config(recipe)).name == recipe


def test_numpy_numbers_are_numbers():
    config = cifar_jax.get_config("cnn")
    config.optimizer.learning_rate, config.seed = np.logspace(-3, -2, 2)[1], np.arange(3)[2]
    config = checked(config)
    assert json.dumps([config.optimizer.learning_rate, config.seed]) == "[0.01, 2]"


def test_a_typo_in_python_is_caught_too():
    config = cifar_jax.get_config("cnn")
    config.train.epoch = 3
    with pytest.raises(cifar_jax.InputError, match=r"did you mean train\.epochs"):
        cifar_jax.train(config)


def test_help_and_config_errors_never_import_jax():
    script = (
        "import sys, cifar_jax.cli as cli\n"
        "assert cli.main(['train', '--config=resnet', '--config.trian.epochs=3']) == 2\n"
        "for name in cli.COMMANDS:\n"
        "    try: cli.main([name, '--help'])\n"
        "    except SystemExit: pass\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_an_example_that_parses(name, capsys, monkeypatch, tiny_run):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    program, *words = capsys.readouterr().out.splitlines()[-1].split()
    assert (program, words[0]) == ("cifar-jax", name)
    calls = []
    monkeypatch.setattr(f"cifar_jax.cli.{COMMANDS[name].module}.run_{name}", calls.append)
    assert main([str(tiny_run.workdir) if word == "runs/digits" else word for word in words]) == 0
    assert len(calls) == 1


def test_another_network_in_python_is_told_to_clear_the_recipes_arguments():
    config = cifar_jax.get_config("quickstart")
    config.model.name = "ioc"
    with pytest.raises(cifar_jax.InputError, match=r"the recipe's.*config\.model\.args = \{\}"):
        cifar_jax.summary(config)
    config.model.args = {}
    assert cifar_jax.summary(config)["depth"] == 0


def test_predict_in_each_format(tiny_run, blobs, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, _ = blobs(2, seed=7)
    for name, image in zip(["=cat.png", "dog.png"], images, strict=True):
        Image.fromarray(image).save(name)
    expected = cifar_jax.load(tiny_run).predict(images)

    def output(*options):
        assert main(["predict", str(tiny_run.workdir), "=cat.png", "dog.png", *options]) == 0
        return capsys.readouterr().out

    line = f"dog.png  Prediction: {expected[1].label} | Confidence: {expected[1].confidence:.2%}"
    assert output().splitlines()[1] == line
    assert output("--threshold=1").count("Prediction: unsure") == 2
    rows = list(csv.reader(io.StringIO(output("--format=csv"))))
    assert rows[:2] == [
        ["path", "prediction", "confidence", "guess"],
        ["'=cat.png", expected[0].label, f"{expected[0].confidence:.6f}", expected[0].label],
    ]
    first = json.loads(output("--format=json", "--top-k=2"))[0]
    assert first["path"] == "=cat.png" and first["confidence"] >= first["confidence_2"]
    unsure = json.loads(output("--format=json", "--threshold=1"))[0]
    assert (unsure["prediction"], unsure["guess"]) == ("unsure", expected[0].label)
    assert "novelty" not in unsure  # That takes a pretrained backbone.


def test_evaluate_and_summary_print_tables(tiny_run, capsys):
    assert main(["evaluate", str(tiny_run.workdir), "--split=test"]) == 0
    assert (
        f"test accuracy: {tiny_run.metrics['test']['accuracy']:.2%} of 33"
        in capsys.readouterr().out
    )
    assert main(["summary", "--config=resnet"]) == 0
    assert re.search(r"total +2,777,674 .*depth: 13 ", capsys.readouterr().out, re.S)


def test_formulas_stay_text_and_numbers_stay_numbers():
    assert csv_text(["a", "b"], [["=1+1", -1.5], ["@x", "cat"]]) == "a,b\n'=1+1,-1.5\n'@x,cat\n"


def test_a_truncated_cache_entry_is_replaced(tiny_run):
    import jax

    def rarely(x):
        for _ in range(30):
            x = jax.numpy.sort(jax.numpy.sin(x) @ x)
        return x

    def entries():
        jax.clear_caches()
        compiling.compiled(rarely, [np.ones((3, 3), np.float32)])
        return list(Path(jax.config.jax_compilation_cache_dir).glob("jit_rarely-*cache"))

    (entry,) = entries()
    entry.write_bytes(entry.read_bytes()[:20])
    entries()
    assert entries()[0].stat().st_size > 20


def test_the_config_page_is_current():
    page = Path(__file__).parents[2] / "docs/config.md"
    assert page.read_text(encoding="utf-8") == reference.page(), "run `make docs`"
