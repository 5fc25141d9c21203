import json
import os
import runpy
import subprocess
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pillow_heif
import png
import pytest
from PIL import ExifTags, Image
from saved_models import CLASSES, noise, saved_model

import cifar_jax
from cifar_jax.commands.export import export
from cifar_jax.data.images.decoding import decode
from cifar_jax.exporting.onnx_graph import translate
from cifar_jax.models.building import BUILT_IN

onnxruntime = pytest.importorskip("onnxruntime")

SMALL = {"widths": [4]}
ARGUMENTS = {
    "cnn": SMALL | {"batch_norm": True},
    "resnet": SMALL | {"blocks": [1], "stem": "imagenet", "bottleneck": True},
    "speednet": SMALL | {"depth": 3},
    "vit": {"width": 8, "depth": 2, "heads": 2, "learnt_tokens": 2, "layer_scale": True},
    "convnext": {"widths": [4, 8], "blocks": [1, 1], "patch": 2},
}
ACTIVATIONS = ("relu", "elu", "softplus", "leaky_relu", "gelu", "tanh")
VARIANTS = [
    ("cnn", {}),
    ("resnet", {"widths": [4, 16], "blocks": [1, 2]}),
    ("resnet", {"widths": [4, 8], "blocks": [1, 1], "downsample": "pool", "batch_norm": False}),
    ("resnet", SMALL | {"blocks": [1], "shortcuts": False}),
    *(("speednet", SMALL | {"activation": name}) for name in ("gelu", "relu")),
    *(
        (family, {"activation": name, "convex": name != "tanh" and name != "gelu"})
        for family in BUILT_IN
        if family.startswith("ioc")
        for name in ACTIVATIONS
    ),
]


def exported_session(folder, shape):
    """Its answers at batch 1 and 7 are those of `predict`."""
    export(folder / "model", "onnx", folder / "net.onnx")
    session, images = onnxruntime.InferenceSession(folder / "net.onnx"), noise(shape)
    expected = cifar_jax.load(folder / "model").probabilities(images)
    assert np.ptp(expected, axis=0).max() > 1e-3  # or any constant would pass
    for count in (1, 7):
        (found,) = session.run(None, {"pixels": images[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-5)
    return session


# MobileNetV4 is too deep for made-up weights, so the fine-tuning tests export real ones.
@pytest.mark.parametrize("family", [name for name in BUILT_IN if name != "mobilenet"])
def test_every_family_agrees_with_predict(family, tmp_path):
    shape = (13, 10, 3)
    saved_model(tmp_path / "model", family, ARGUMENTS.get(family), shape, "six", 0.7)
    session = exported_session(tmp_path, shape)
    (given,), about = session.get_inputs(), session.get_modelmeta().custom_metadata_map
    assert (given.type, given.shape) == ("tensor(uint8)", ["batch", *shape])
    assert (tuple(json.loads(about["classes"])), about["resize"]) == (CLASSES, "crop")


@pytest.mark.slow
@pytest.mark.parametrize(("family", "args"), VARIANTS, ids=str)
def test_every_argument_agrees_with_predict_on_grey_images(family, args, tmp_path):
    saved_model(tmp_path / "model", family, args, (16, 21, 1), "flip")
    exported_session(tmp_path, (16, 21, 1))


class Rearranging(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        count = len(x)
        means = x[:, :6, :4].reshape(count, 3, 2, 2, 2, -1).mean(axis=(2, 4))
        parts = means, x[:, ::2, 1::3], jnp.stack([x[:, 1, 1], -x[:, 2, 2]], 1), jnp.ones(count)
        return nn.Dense(self.num_classes)(jnp.hstack([part.reshape(count, -1) for part in parts]))


def test_slices_and_joins_keep_the_batch_free(tmp_path, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "rearranging", Rearranging)
    exported_session(
        saved_model(tmp_path / "model", "rearranging", None, (7, 5, 3)).parent, (7, 5, 3)
    )


def test_an_operation_without_a_rule_points_to_stablehlo():
    with pytest.raises(cifar_jax.InputError, match=r"'tan'.*--format=stablehlo"):
        translate(lambda pixels: jnp.tan(pixels.astype(jnp.float32)), (2, 2, 1))


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    saved_model(folder / "model", "ioc", SMALL, (12, 16, 3))
    return export(folder / "model", "onnx", folder / "it's é.onnx").files[1]


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Twelve megapixels, on its side."""
    path, exif = tmp_path_factory.mktemp("photo") / "photo.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(noise((30, 40, 3))[0]).resize((4000, 3000), 0).save(path, exif=exif)
    return path


@pytest.mark.parametrize("rule", ["stretch", "crop", "pad"])
def test_the_script_decodes_as_we_do(rule, script, photo, tmp_path):
    colours = noise((37, 50, 4))[0]
    pictures = {
        "clear": Image.fromarray(colours),
        "white_on_clear": Image.fromarray(colours | np.uint8([255, 255, 255, 0])),
        "grey_and_clear": Image.fromarray(colours[..., :2]),
        "deep": Image.fromarray(colours[..., 0] * np.uint16(257)),
        "palette": Image.fromarray(colours).quantize(16),
        "exact": Image.fromarray(colours[:12, :16, :3]),
    }
    for name, picture in pictures.items():
        picture.save(tmp_path / f"{name}.png")
    deep_rows = (colours[..., :3].reshape(37, -1) * np.uint16(17)).tolist()
    png.from_array(deep_rows, "RGB;16").save(tmp_path / "deep_colours.png")
    large = Image.fromarray(colours[..., :3]).resize((1100, 1024))
    pillow_heif.from_pillow(large).save(tmp_path / "phone.heic", quality=30, thumbnails=[320])
    pixels = runpy.run_path(script)["pixels"]
    for path in (photo, *tmp_path.iterdir()):
        for shape in ((12, 16, 3), (20, 9, 1)):
            for deep in (None, [0, 4096]):
                about = {"image_shape": json.dumps(shape), "value_range": json.dumps(deep)}
                found, ours = (
                    pixels(path, about | {"resize": rule}),
                    decode(path, shape, rule, deep),
                )
                np.testing.assert_array_equal(found, ours, err_msg=path.name)


def test_the_script_agrees_with_predict_where_jax_cannot_be_imported(script, photo, tmp_path):
    for package in ("jax", "flax", "cifar_jax", "onnx"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('not installed')")
    search = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"PYTHONPATH": search, "PYTHONUTF8": "1"}
    line = subprocess.check_output(
        [sys.executable, script, photo], cwd=tmp_path, env=environment, encoding="utf-8"
    )
    (expected,) = cifar_jax.load(script.parent / "model").predict(photo)
    start, confidence = line.split(" | Confidence: ")
    assert start == f"{photo}  Prediction: {expected.label}"
    assert float(confidence.strip("%\n")) / 100 == pytest.approx(expected.confidence, abs=1e-4)


def test_the_script_names_the_package_that_heic_needs(script, tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (16, 16))).save(tmp_path / "phone.heic")
    (tmp_path / "pillow_heif.py").write_text("raise ImportError('not installed')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    words = [sys.executable, script, tmp_path / "phone.heic"]
    done = subprocess.run(words, env=environment, capture_output=True)
    assert done.returncode == 1 and b"pip install pillow-heif" in done.stderr
