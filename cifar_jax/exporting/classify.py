"""Classify pictures with the ONNX model beside this script: python SCRIPT PICTURE...

It needs only: pip install pillow numpy onnxruntime
For HEIC photos, also: pip install pillow-heif
Each step of `pixels` repeats what was done to the pictures in training.
"""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()

MODEL = Path(__file__).with_name("model.onnx")
HEIC = (".heic", ".heif", ".hif")


def pixels(path: str, metadata: dict[str, str]) -> np.ndarray:
    """Read a picture as the model takes it: upright, opaque, resized, and with 8 bits a value."""
    height, width, channels = json.loads(metadata["image_shape"])
    with Image.open(path) as file:
        # A large JPEG is decoded at a fraction of its size. A HEIC file would give its thumbnail.
        if file.format in ("JPEG", "MPO") and min(file.size) >= 1024:
            file.draft(None, (max(height, width, 256),) * 2)
        image = ImageOps.exif_transpose(file)
    image = opaque(eight_bit(image, path, json.loads(metadata.get("value_range", "null"))))
    image = resized(image, width, height, metadata["resize"])
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image).reshape(height, width, channels)


def eight_bit(image: Image.Image, path: str, value_range: list[float] | None) -> Image.Image:
    """Scale a deeper picture by the range of values that the training pictures had."""
    values = np.asarray(image) if image.mode[0] in "IF" else deep_colours(image, path)
    if values is None:
        return image
    low, high = value_range or (0, 65536)
    is_share = image.mode == "F" and not value_range
    scaled = (
        np.rint(values * 255) if is_share else (values - np.float32(low)) * (256 / (high - low))
    )
    result = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    elif "transparency" in image.info:
        visible = np.atleast_3d(values != image.info["transparency"]).any(axis=2)
        result.putalpha(Image.fromarray(visible))
    return result


def deep_colours(image: Image.Image, path: str) -> np.ndarray | None:
    """Return a picture's 16-bit colours, or None if it has none.

    Pillow keeps only their high bytes. Reading again in the other byte order gives the low ones.
    """
    with Image.open(path) as file:
        if not re.search("RGB[AX]?;16[BLN]", str(file.tile)):
            return None
        for place, tile in enumerate(file.tile):
            layout, *rest = tile.args if isinstance(tile.args, tuple) else (str(tile.args),)
            other = layout[:-1] + ("L" if layout[-1] == "B" else "B")
            file.tile[place] = tile._replace(args=(other, *rest) if rest else other)
        low_bytes = np.asarray(ImageOps.exif_transpose(file))
    return (np.asarray(image).astype(np.uint16) << 8 | low_bytes)[..., :3]


def opaque(image: Image.Image) -> Image.Image:
    """What is transparent turns white; or black, if the drawing itself is white."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = image.convert("RGBA")
    white, black = (Image.new("RGB", image.size, colour) for colour in ("white", "black"))
    for background in (white, black):
        background.paste(layer, mask=layer)
    coverage = np.asarray(layer)[..., 3].mean() / 255
    return black if coverage < 1 and 255 - np.asarray(white).mean() < 15 * coverage else white


def resized(image: Image.Image, width: int, height: int, rule: str) -> Image.Image:
    """`stretch` the picture, `crop` its middle, or `pad` it with black."""
    across, down = width / image.width, height / image.height
    size, left, top = (width, height), 0.0, 0.0
    if rule == "crop":
        left = max(0.0, image.width - width / max(across, down)) / 2
        top = max(0.0, image.height - height / max(across, down)) / 2
    if rule == "pad":
        scale = min(across, down)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    box = left, top, image.width - left, image.height - top
    image = image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)
    return ImageOps.pad(image, (width, height))


def main(paths: list[str]) -> None:
    session = onnxruntime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    classes = json.loads(metadata["classes"])
    for path in paths:
        try:
            image = pixels(path, metadata)
        except OSError as error:
            needs_plugin = path.lower().endswith(HEIC) and "HEIF" not in Image.OPEN
            advice = "; run: pip install pillow-heif" if needs_plugin else ""
            sys.exit(f"error: cannot read {path}: {error}{advice}")
        probabilities = session.run(None, {"pixels": image[None]})[0][0]
        label, confidence = classes[probabilities.argmax()], probabilities.max()
        print(f"{path}  Prediction: {label} | Confidence: {confidence:.2%}")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
