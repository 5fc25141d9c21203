import io
import struct
import zlib

import numpy as np
import pillow_heif
import png
import pytest
from data_samples import encoded, load, noise, photo, real, scene, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cifar_jax.data.images.decoding import decode, read_photo, shape_of
from cifar_jax.errors import InputError


def by_pypng(rows, width, **options):
    content = io.BytesIO()
    png.Writer(width, len(rows), **options).write(content, rows)
    return content.getvalue()


def as_is(picture, height, width, channels=3):
    return decode(picture, (height, width, channels), "stretch")


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second)).mean()


def test_every_way_to_give_a_picture_agrees(tmp_path):
    pixels = noise(0, (32, 96, 3))
    path = write(tmp_path / "wide.png", encoded(pixels))
    with Image.open(path) as image:
        forms = [path, str(path), path.read_bytes(), image, pixels]
        first, *others = [as_is(form, 16, 16) for form in forms]
    assert all(np.array_equal(first, other) for other in others)
    assert np.array_equal(as_is(path, 32, 96), pixels)


@pytest.mark.parametrize("kind", ["bmp", "tiff", "webp", "ppm", "jpeg2000", "gif", "avif", "heic"])
def test_a_file_is_read_by_its_content(tmp_path, kind):
    picture, content = scene(kind), io.BytesIO()
    if kind == "heic":
        pillow_heif.from_pillow(picture).save(content, quality=90)
    else:
        picture.save(content, kind, quality=90)
    assert distance(as_is(write(tmp_path / "1.jpg", content.getvalue()), 48, 64), picture) < 8


# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone(kind, orientation):
    upright, exif = np.asarray(scene(1)), Image.Exif()
    exif[0x112] = orientation
    content = encoded(STORED[orientation](upright), kind, exif=exif)
    assert distance(as_is(content, 48, 64), upright) < 8
    assert shape_of(content) == (48, 64, 3)


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ([0, 0, 0, 255, 0, 0, 0, 0], {"alpha": True, "greyscale": False}, [0, 255]),
        ([0, 255, 0, 128], {"alpha": True, "greyscale": True}, [0, 127]),
        ([1, 0], {"palette": [(0, 0, 0, 0), (0, 0, 0, 255)]}, [0, 255]),
        ([255, 255, 255, 0], {"alpha": True, "greyscale": True}, [255, 0]),  # a white stroke
        ([10000, 40000], {"greyscale": True, "bitdepth": 16}, [39, 156]),
        ([10000, 40000], {"greyscale": True, "bitdepth": 16, "transparent": 40000}, [39, 255]),
        ([3, 1], {"greyscale": True, "bitdepth": 4, "transparent": 3}, [255, 17]),
        ([0, 1], {"greyscale": True, "bitdepth": 1}, [0, 255]),
        (
            [1000, 1000, 1000, 0, 0, 0],
            {"greyscale": False, "bitdepth": 16, "transparent": (1000, 1000, 1000)},
            [255, 0],
        ),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_depth_and_transparency(row, options, expected, channels):
    pixels = as_is(by_pypng([row], 2, **options), 1, 2, channels)
    assert pixels[0].tolist() == [[value] * channels for value in expected]


def test_a_phones_heic_is_turned_once():
    upright, exif, content = np.asarray(scene(1)), Image.Exif(), io.BytesIO()
    exif[0x112] = 6  # the encoder writes the turn twice, as phones do: in EXIF and in its own box
    pillow_heif.from_pillow(Image.fromarray(STORED[6](upright))).save(content, exif=exif.tobytes())
    assert distance(as_is(content.getvalue(), 48, 64), upright) < 8


def test_cmyk_animated_and_float_pictures():
    magenta = encoded(Image.new("CMYK", (8, 8), (0, 255, 0, 0)), "jpeg")
    assert distance(as_is(magenta, 8, 8), [255, 0, 255]) < 2
    red, blue = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    assert distance(as_is(encoded(red, "gif", save_all=True, append_images=[blue]), 4, 4), red) == 0
    assert as_is(encoded(np.float32([[0.2, 1]]), "tiff"), 1, 2, 1).ravel().tolist() == [51, 255]
    with pytest.raises(InputError, match="not finite"):
        as_is(encoded(np.float32([[0.2, np.nan]]), "tiff"), 1, 2)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 4096, "u2"), (0, 256, "u2"), (29000, 31000, "u2"), (-1000, 1000, "i4"), (0, 1024, "f4")],
)
def test_deep_pictures_share_one_scale_that_fits_them(tmp_path, low, high, dtype):
    ramps = np.linspace(low, high - 1, 20 * 64).reshape(20, 8, 8).astype(dtype)
    for number, ramp in enumerate(ramps):
        write(tmp_path / f"{'ab'[number // 10]}/{number}.tif", encoded(ramp, "tiff"))
    for split in load(tmp_path).splits.values():
        stored = ramps[[int(name[2:-4]) for name in split.ids]]
        assert np.abs(split.images()[..., 0] - (stored - float(low)) * 256 / (high - low)).max() < 2


def test_twelve_bits_of_colour_keep_their_low_bits(tmp_path):
    values = 16 * noise(0, (20, 4, 4, 3)).astype(int)
    for number, image in enumerate(values):
        content = by_pypng(image.reshape(4, -1).tolist(), 4, greyscale=False, bitdepth=16)
        write(tmp_path / f"{'ab'[number % 2]}/{number}.png", content)
    train = load(tmp_path).splits["train"]
    assert np.array_equal(train.images(), values[[int(name[2:-4]) for name in train.ids]] // 16)


@pytest.mark.parametrize("odd_pixel", [255, 254, 0])
def test_a_white_icon_on_a_clear_ground_can_be_seen(odd_pixel):
    icon = np.zeros((16, 16, 4), np.uint8)
    icon[4:12, 4:12] = 255
    icon[5, 5, :3] = odd_pixel
    pixels = as_is(encoded(icon), 16, 16)
    assert (pixels[0, 0].tolist(), pixels[8, 8].tolist()) == ([0] * 3, [255] * 3)


def test_a_heic_photo_is_read_and_not_its_thumbnail():
    picture, content = photo(0, 1024), io.BytesIO()
    pillow_heif.from_pillow(picture).save(content, quality=30, thumbnails=[320])
    assert read_photo(content.getvalue(), 64).image.size == (1024, 1024)


def test_resize_rules():
    thirds = np.repeat(np.uint8([50, 100, 200]), 32)[None].repeat(32, axis=0)
    stretched, cropped, padded = (
        decode(thirds, (24, 24, 1), rule)[..., 0] for rule in ("stretch", "crop", "pad")
    )
    assert stretched[0, [3, 12, 20]].tolist() == [50, 100, 200]
    assert (cropped[:, 2:-2] == 100).all()
    assert (padded[8:16, 3] == 50).all() and not padded[:8].any() and not padded[16:].any()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 90), min_size=4, max_size=4), st.sampled_from(["stretch", "crop"]))
def test_a_flat_picture_stays_flat_at_any_size(sides, rule):
    shape = (*sides[2:], 3)
    pixels = decode(np.full(sides[:2], 77, np.uint8), shape, rule)
    assert pixels.shape == shape and (pixels == 77).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (encoded(scene(0), "jpeg")[:800], "truncated"),
        (b"<html>404</html>", "not a JPEG"),
        (encoded(scene(0), "eps"), "not a JPEG"),  # which Pillow would hand to Ghostscript
    ],
    ids=["empty", "cut", "text", "postscript"],
)
def test_an_unreadable_file_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"bad.jpg: .*{cause}"):
        as_is(write(tmp_path / "bad.jpg", content), 8, 8)


@pytest.mark.parametrize("wrong", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), [[1]]])
def test_a_wrong_array_is_refused(wrong):
    with pytest.raises(InputError, match="array"):
        as_is(wrong, 8, 8)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    content = bytearray(encoded(noise(0)))
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match=r"vast\.png: it has 20000 x 20000 pixels"):
        as_is(write(tmp_path / "vast.png", bytes(content)), 8, 8)


def test_a_large_jpeg_read_at_an_eighth_matches_the_whole():
    content = encoded(scene(0, (2400, 2048)), "jpeg")
    assert distance(as_is(content, 64, 64), as_is(Image.open(io.BytesIO(content)), 64, 64)) < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read():
    content = encoded(Image.new("L", (16320, 12240), 90), "jpeg")
    assert (as_is(content, 8, 8) == 90).all()


def test_pngsuite_matches_pypng():
    paths = sorted(real("pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # only a hint, but pypng would drop bits by it
        width, height, rows, info = reader.asRGBA()
        rgba = np.array(list(map(list, rows))).reshape(height, width, 4) / (
            2 ** info["bitdepth"] - 1
        )
        on_white = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        assert np.abs(as_is(path, height, width) - on_white).max() <= 1, path.name


def test_real_exif_photos_come_out_upright():
    for orientation, store in STORED.items():
        path = real("exif-orientation") / f"Landscape_{orientation}.jpg"
        with Image.open(path) as raw, Image.open(path.with_name("Landscape_1.jpg")) as upright:
            pixels = as_is(path, upright.height, upright.width)
            assert distance(pixels, upright) < 6  # the photos differ in a printed digit
            if min(raw.size) < 1024:
                assert np.array_equal(store(pixels), raw)
