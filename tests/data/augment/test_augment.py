import jax
import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from cifar_jax.config import default_config
from cifar_jax.data import pipeline
from cifar_jax.data.augment import alternating_flips, augment, mix
from cifar_jax.data.augment import rand_augment as rand
from cifar_jax.data.dataset import Split, pixel_statistics

KEY = jax.random.key(0)
IMAGE = np.random.default_rng(0).integers(20, 200, (24, 20, 3), dtype=np.uint8)


def augmented(image=IMAGE, count=400, **changes):
    options = default_config().augment
    options.update(changes)
    identity = {"mean": np.float32([0]), "std": np.float32([1])}
    return np.asarray(
        jax.jit(lambda x: augment(x, KEY, options, identity))(np.stack([image] * count))
    )


def test_nothing_is_on_by_default():
    assert (augmented() == IMAGE).all()


def test_half_are_mirrored():
    mirrored = (augmented(flip=True) == IMAGE[:, ::-1]).all(axis=(1, 2, 3))
    assert 0.4 < mirrored.mean() < 0.6


def test_alternating_flips_show_each_side_in_any_two_epochs():
    first, second = (
        np.asarray(alternating_flips(KEY, np.arange(400), np.int32(e))) for e in (4, 5)
    )
    assert (first != second).all()
    assert 0.4 < first.mean() < 0.6


@pytest.mark.parametrize(("padding", "mode"), [("zero", "constant"), ("reflect", "reflect")])
def test_every_crop_occurs_and_nothing_else(padding, mode):
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)), mode)
    crops = {padded[i : i + 24, j : j + 20].tobytes() for i in range(5) for j in range(5)}
    assert {
        image.tobytes() for image in augmented(crop=2, crop_padding=padding).astype(np.uint8)
    } == crops


def test_jitter_ranges():
    gains = augmented(brightness=0.2) / IMAGE
    assert np.ptp(gains, axis=(1, 2, 3)).max() < 1e-5
    assert (gains.min(), gains.max()) == pytest.approx((0.8, 1.2), abs=0.01)
    spreads = augmented(contrast=0.1).std(axis=(1, 2, 3)) / IMAGE.std()
    assert (spreads.min(), spreads.max()) == pytest.approx((0.9, 1.1), abs=0.01)
    grey = np.repeat(IMAGE[..., :1], 3, axis=2)
    np.testing.assert_allclose(augmented(grey, saturation=0.5), [grey] * 400, atol=1e-3)


def test_erasing_and_cutout_areas():
    areas = (augmented(erasing=0.5) == 0).mean(axis=(1, 2, 3))
    assert 0.4 < (areas > 0).mean() < 0.6
    assert areas[areas > 0].min() > 0.01 and 0.3 < areas.max() < 0.37
    assert ((augmented(cutout=6) == 0).sum(axis=(1, 2, 3)) == 6 * 6 * 3).all()


def test_zoom_stays_inside_the_image():
    ramp = np.broadcast_to(np.arange(100, 220, 6, dtype=np.uint8)[:, None], (24, 20, 3))
    images = augmented(ramp, zoom=0.5)
    assert images.min() > 99.9 and images.max() < 214.1
    assert np.ptp(images, axis=(1, 2, 3)).min() == pytest.approx(57, abs=4)


@pytest.mark.parametrize(("mixup", "cutmix"), [(1.0, 0.0), (0.0, 1.0), (0.4, 1.0)])
def test_targets_are_mixed_as_the_pixels_are(mixup, cutmix):
    targets = np.eye(4, dtype=np.float32)
    images = np.broadcast_to(targets[:, None, None], (4, 9, 7, 4))  # a channel for each class
    mixed, soft = jax.jit(jax.vmap(lambda key: mix(images, targets, key, mixup, cutmix)))(
        jax.random.split(KEY, 40)
    )
    np.testing.assert_allclose(mixed.mean(axis=(2, 3)), soft, atol=1e-5)
    assert 0.2 < soft[:, 0, 3].mean() < 0.65
    pasted = np.isin(mixed, (0, 1)).all(axis=(1, 2, 3, 4)).mean()
    assert pasted == pytest.approx(0.5 if mixup and cutmix else float(cutmix > 0), abs=0.2)


@pytest.mark.parametrize(
    ("ours", "pillows"),
    [
        (rand.equalized, ImageOps.equalize),
        (rand.stretched, ImageOps.autocontrast),
        (rand.smoothed, lambda image: image.filter(ImageFilter.SMOOTH)),
        (lambda x: rand.posterized(x, 5), lambda image: ImageOps.posterize(image, 5)),
        (
            lambda x: rand.warped(x, np.float32([[1, 0, 3], [0, 1, -2]])),
            lambda image: image.rotate(0, translate=(2, -3)),
        ),
    ],
)
def test_randaugment_operations_match_pillow(ours, pillows):
    np.testing.assert_allclose(
        jax.jit(ours)(IMAGE.astype(np.float32)), pillows(Image.fromarray(IMAGE)), atol=1.01
    )


def test_randaugment_draws_all_its_operations():
    images = augmented(randaugment=1, randaugment_magnitude=15)
    # The identity, four operations without a sign, and nine with one.
    assert len({image.tobytes() for image in images}) == 1 + 4 + 2 * 9
    assert images.min() >= 0 and images.max() <= 255


def test_each_epoch_is_a_new_order_without_repeats():
    batches = list(pipeline.batch_positions(np.zeros(65, int), 16, 2, seed=3, balanced=False))
    first, second = np.reshape(batches, (2, 64))
    assert len(set(first)) == len(set(second)) == 64
    assert (first != second).any()


def test_balanced_sampling_evens_the_classes():
    labels = np.repeat([0, 1], [1900, 100])
    drawn = np.concatenate(list(pipeline.batch_positions(labels, 100, 1, seed=0, balanced=True)))
    assert labels[drawn].mean() == pytest.approx(0.5, abs=0.04)


def test_pixel_statistics(blobs):
    images, labels = blobs(700)
    images[:, 0, 0, 0] = 77
    rows = np.arange(0, 700, 2)
    split = Split(images, rows, labels[rows], rows, rows[:, None])
    channel, pixel = (pixel_statistics(split, method) for method in ("channel", "pixel"))
    np.testing.assert_allclose(channel["mean"], images[rows].mean(axis=(0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(channel["std"], images[rows].std(axis=(0, 1, 2)), rtol=1e-6)
    deviation = images[rows].std(axis=0)
    np.testing.assert_allclose(pixel["std"], np.where(deviation, deviation, 255), rtol=1e-6)
