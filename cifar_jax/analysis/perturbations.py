"""Changes that a picture might meet, which should leave its class alone."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage


class Change(NamedTuple):
    """One way to make pictures worse, with the three strengths at which it is tried."""

    name: str
    group: str
    function: Callable[..., np.ndarray]
    strengths: tuple[float, float, float]  # from mild to severe
    label: str  # a format for one strength

    def apply(self, images: np.ndarray, strength: float) -> np.ndarray:
        """uint8 (images, height, width, channels) to the same, as a file could hold it."""
        changed = self.function(images.astype(np.float32), strength)
        return np.clip(np.round(changed), 0, 255).astype(np.uint8)


def noise(images: np.ndarray, deviation: float) -> np.ndarray:
    """Add Gaussian noise, the same on every call."""
    return images + deviation * np.random.default_rng(0).standard_normal(images.shape, np.float32)


def blur(images: np.ndarray, share: float) -> np.ndarray:
    """Blur with a Gaussian whose deviation is this share of the shorter side."""
    deviation = share * min(images.shape[1:3])
    return ndimage.gaussian_filter(images, (0, deviation, deviation, 0))


def jpeg(images: np.ndarray, quality: float) -> np.ndarray:
    """Save each picture as a JPEG, and open it again."""

    def saved(picture: Image.Image) -> Image.Image:
        content = io.BytesIO()
        picture.save(content, "jpeg", quality=int(quality))
        return Image.open(content)

    return _each_picture(images, saved)


def low_resolution(images: np.ndarray, share: float) -> np.ndarray:
    """Shrink each side to this share, and enlarge it again."""
    _, height, width, _ = images.shape
    small = max(1, round(width * share)), max(1, round(height * share))
    smooth = Image.Resampling.BILINEAR
    return _each_picture(images, lambda p: p.resize(small, smooth).resize(p.size, smooth))


def brightness(images: np.ndarray, amount: float) -> np.ndarray:
    """Make half of the images brighter, and the others darker."""
    return images * (1 + amount * _signs(images)[:, None, None, None])


def contrast(images: np.ndarray, share: float) -> np.ndarray:
    """Keep this share of each pixel's distance from the image's mean."""
    grey = images.mean(axis=(1, 2, 3), keepdims=True)
    return grey + share * (images - grey)


def colour_cast(images: np.ndarray, amount: float) -> np.ndarray:
    """Warm or cold light: red and blue move apart."""
    return images * (1 + amount * np.outer(_signs(images), (1, 0, -1))[:, None, None])


def rotation(images: np.ndarray, degrees: float) -> np.ndarray:
    """Turn half of the images each way."""
    return np.stack(
        [
            ndimage.rotate(image, sign * degrees, reshape=False, order=1, mode="reflect")
            for image, sign in zip(images, _signs(images), strict=True)
        ]
    )


def shift(images: np.ndarray, share: float) -> np.ndarray:
    """Move the images by whole pixels, along each of the four diagonals in turn."""
    down, right = (max(1, round(side * share)) for side in images.shape[1:3])
    moves = [(y, x, 0) for y in (down, -down) for x in (right, -right)]
    return np.stack(
        [
            ndimage.shift(image, moves[place % 4], order=0, mode="reflect")
            for place, image in enumerate(images)
        ]
    )


def hide_centre(images: np.ndarray, area: float) -> np.ndarray:
    """Paint over this share of the area, in the middle."""
    return np.where(_centre(images, area), _blank(images), images)


def hide_background(images: np.ndarray, area: float) -> np.ndarray:
    """Paint over this share of the area, round the edge."""
    return np.where(_centre(images, 1 - area), images, _blank(images))


CHANGES = (
    Change("noise", "corruption", noise, (4, 8, 16), "{}/255"),
    Change("blur", "corruption", blur, (0.015, 0.03, 0.05), "{:.1%}"),
    Change("JPEG", "corruption", jpeg, (60, 25, 10), "quality {}"),
    Change("low resolution", "corruption", low_resolution, (0.75, 0.5, 0.25), "{:.0%}"),
    Change("brightness", "lighting", brightness, (0.2, 0.4, 0.6), "±{:.0%}"),
    Change("contrast", "lighting", contrast, (0.7, 0.45, 0.2), "{:.0%}"),
    Change("colour cast", "lighting", colour_cast, (0.1, 0.2, 0.4), "±{:.0%}"),
    Change("rotation", "viewpoint", rotation, (10, 20, 45), "{}°"),
    Change("shift", "viewpoint", shift, (0.125, 0.25, 0.375), "{:.1%}"),
    Change("centre hidden", "occlusion", hide_centre, (0.25, 0.5, 0.75), "{:.0%}"),
    Change("background hidden", "occlusion", hide_background, (0.25, 0.5, 0.75), "{:.0%}"),
)


def changes_for(channels: int) -> list[Change]:
    """The changes that apply to such images. Grey ones cannot have a colour cast."""
    return [change for change in CHANGES if channels == 3 or change.function is not colour_cast]


def _signs(images: np.ndarray) -> np.ndarray:
    """Half of the images go one way, and half the other."""
    return np.resize([1, -1], len(images))


def _centre(images: np.ndarray, area: float) -> np.ndarray:
    _, height, width, _ = images.shape
    high, wide = round(height * area**0.5), round(width * area**0.5)
    top, left = (height - high) // 2, (width - wide) // 2
    mask = np.zeros((height, width, 1), bool)
    mask[top : top + high, left : left + wide] = True
    return mask


def _blank(images: np.ndarray) -> np.ndarray:
    """The colour to hide with. It is one for all, since an image's own mean could give it away."""
    return images.mean(axis=(0, 1, 2), dtype=np.float64).astype(np.float32)


def _each_picture(images: np.ndarray, edit: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    planes = images[..., 0] if images.shape[-1] == 1 else images
    edited = [np.asarray(edit(Image.fromarray(image))) for image in planes.astype(np.uint8)]
    return np.reshape(edited, images.shape)
