"""A picture's identity: a hash of its pixels before any resizing."""

import numpy as np
import xxhash


def content_hashes(images: np.ndarray) -> np.ndarray:
    """uint64 (images,) for uint8 (images, height, width, 1 or 3).

    A grey picture has the same hash whether it is stored with one channel or with three.
    """
    _, height, width, channels = images.shape
    middle = images[:, height // 2]
    # One row rules out nearly every colour picture, and saves looking at the rest of it.
    maybe_grey = (middle[..., 0] == middle[..., -1]).all(axis=1) & (channels == 3)
    hashes = []
    for image, check in zip(images, maybe_grey.tolist(), strict=True):
        if check and (image == image[..., :1]).all():
            image = image[..., 0]
        hashes.append(xxhash.xxh3_64_intdigest(image.tobytes(), seed=height << 32 | width))
    return np.array(hashes, np.uint64)
