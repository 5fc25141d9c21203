"""`scratch` and `finetune`, with nothing set but the source."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from stepping import planned

import cifar_jax


def draw_arrows(folder, count):
    """Grey arrows of many sizes and places, to the left and to the right."""
    rng = np.random.default_rng(0)
    for number in range(count):
        image = Image.fromarray(rng.integers(180, 256, (32, 32), dtype=np.uint8))
        (x, y), reach, ink = rng.integers(13, 19, 2), rng.integers(7, 12), int(rng.integers(90))
        pen = ImageDraw.Draw(image)
        pen.line([x - reach, y, x + reach, y], ink, 2)
        pen.polygon([x + reach, y, x + 1, y - reach // 2 - 1, x + 1, y + reach // 2 + 1], ink)
        side = ("right", "left")[number % 2]
        (folder / side).mkdir(parents=True, exist_ok=True)
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if side == "left" else image
        image.save(folder / side / f"{number}.png")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["scratch", "finetune"])
def test_a_hundred_grey_arrows_are_not_mirrored(recipe, configured, tmp_path):
    config = configured(recipe, data__source=draw_arrows(tmp_path / "arrows", 100))
    run = cifar_jax.train(config, tmp_path / "run")
    assert run.metrics["views"] == "plain"
    assert run.metrics["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("images", "batch", "epochs"), [(6, 6, 200), (80, 16, 159), (3000, 64, 26), (10**6, 128, 3)]
)
def test_batch_and_length_follow_the_data(images, batch, epochs, configured):
    _, plan = planned(configured("scratch"), images, (48, 48, 3))
    assert (plan.batch_size, plan.epochs) == (batch, epochs)
