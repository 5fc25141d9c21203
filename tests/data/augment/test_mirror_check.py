import numpy as np
import pytest
from data_samples import load, real
from PIL import Image, ImageDraw, ImageFont

from cifar_jax.data.augment.symmetry import mirror_is_safe
from cifar_jax.data.dataset import Split


def drawn(marks, count):
    """Marks of random size, place and colours on noise. An arrow is given by its direction."""
    random = np.random.default_rng(0)
    labels, images = np.arange(count, dtype=np.int32) % len(marks), []
    for label in labels:
        image = Image.fromarray(random.integers(150, 200, (48, 48, 3), np.uint8))
        centre, size, mark = random.uniform(16, 32, 2), random.uniform(9, 15), marks[label]
        pen, ink = ImageDraw.Draw(image), tuple(random.integers(0, 90, 3))
        if isinstance(mark, str):
            font = ImageFont.load_default(round(2.4 * size))
            pen.text(tuple(centre), mark, ink, font, anchor="mm")
        else:
            for end in (-1, 0.3 + 0.7j, 0.3 - 0.7j):
                points = complex(*centre) + size * mark * np.array([1, end])
                pen.line([(point.real, point.imag) for point in points], ink, 3)
        images.append(np.asarray(image))
    rows = np.arange(count)
    return Split(np.stack(images), rows, labels, rows.astype(str), rows[:, None].astype(np.uint64))


@pytest.mark.parametrize(
    ("marks", "count", "safe"),
    [
        ([1, -1], 60, False),  # right and left
        ([1, -1], 600, False),
        (["b", "d"], 100, False),
        ([1, -1, "O", "X", "T", "H", "V", "A"], 800, False),  # only two of the classes swap
        ([1j, -1j], 600, True),  # down and up
        (["O", "X", "T"], 300, True),
        (["O", "X"], 2, True),
    ],
)
def test_drawn_marks(marks, count, safe):
    assert mirror_is_safe(drawn(marks, count)) is safe


def test_digits_change_in_a_mirror():
    assert not mirror_is_safe(load("digits").splits["train"])


@pytest.mark.slow
def test_real_photos_do_not():
    real("cifar-10-batches-bin")
    for source in ("cifar10", real("flowers")):
        for limit in (100, 1000, None):
            assert mirror_is_safe(load(source, train_limit=limit).splits["train"])
