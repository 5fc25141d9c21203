"""A setting that cannot be meant gets one clear line."""

import subprocess
import sys

import pytest

from cifar_jax.cli import main
from cifar_jax.commands.summary import summary
from cifar_jax.config.checks import require_known
from cifar_jax.errors import InputError
from cifar_jax.training.setup import TrialCache, set_up


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("augment.crop=2000000000", "augment.crop is 2000000000; it must be"),
        ("augment.crop=500", "out of sight"),
        ("augment.cutout=8", "erase the whole"),
        ("augment.mixup=1e30", "at most 1000"),
        ("train.epochs=2000000000", "from 1 to 1000000"),
        ("optimizer.warmup_epochs=1e308", "too large"),
        (f"optimizer.learning_rate={10**400}", "too large"),
        ("model.args.widths=2000000000", "from 1 to 65536"),
        ("model.args.widths=65536,65536", "no device can train"),
        ("model.args={1:2}", "text without dots"),
        ("train.epochs={1:2}", "text without dots"),
        ("optimizer.groups={'a':{'b.c':2}}", "text without dots"),
        ("seed={[1]:2}", "must be a whole number"),
    ],
    ids=lambda text: text[:30],
)
def test_an_absurd_value(setting, message, blobs_file, tmp_path, capsys):
    words = ["train", "--config=cnn", f"--config.data.source={blobs_file}", f"--config.{setting}"]
    assert main([*words, f"--workdir={tmp_path}/run"]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.epoch", "train.epochs"),
        ("trian.epohcs", "train.epochs"),
        ("train.batch", "train.batch_size"),
        ("train.lr", "optimizer.learning_rate"),
        ("optimiser.name", "optimizer.name"),
        ("train.ema", None),
        ("augment.blur", None),
        ("optimizer.beta2", None),
    ],
)
def test_a_key_is_suggested_only_if_it_is_close(typed, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}" if meant else "lists them all"):
        require_known(typed)


@pytest.mark.parametrize(("warmup", "is_cut"), [(2, False), (10, True)])
def test_a_warm_up_that_is_cut_gets_a_notice(warmup, is_cut, tiny, capsys):
    set_up(tiny(optimizer__schedule="warmup_cosine", optimizer__warmup_epochs=warmup), TrialCache())
    assert ("warm-up is cut to 12 of its 24 steps" in capsys.readouterr().err) == is_cut


def test_summary_gives_the_size_that_train_takes(configured):
    assert summary(configured("cnn", data__min_image_size=100))["image_shape"] == [64, 64, 3]


def test_clu_is_left_as_it_was_found():
    script = (
        "import sys, clu, cifar_jax.training.logging\n"
        "assert not [name for name in sys.modules if name.startswith('clu.metric_writers')]\n"
        "assert not hasattr(clu, 'metric_writers') and 'tensorflow' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
