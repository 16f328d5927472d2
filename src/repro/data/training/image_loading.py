"""The decoded pixels of training views, read through the disk cache."""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from repro.data import pixel_cache, read_image
from repro.data.sample import Sample, Split
from repro.data.training.views import View


def load_pixels(view: View, long_side: int | None = None) -> NDArray[np.uint8]:
    """Load the pixels of a view.

    Args:
        view: A whole image or a tile of one.
        long_side: The length to resize the longer edge to, as Ultralytics' loader does. None keeps the size.

    Returns:
        (H, W, 3) BGR pixels, which must not be modified.
    """
    sample = view.sample
    if (view.width, view.height) == (sample.width, sample.height):
        return _load_image(sample, long_side)
    tile = _load_image(sample, None)[view.top : view.top + view.height, view.left : view.left + view.width]
    return _resize_image(tile, long_side)


def disable_pixel_cache(split: Split) -> Split:
    """Return a copy of `split` whose images are decoded on every use, in any process that receives it."""
    return replace(split, samples=tuple(replace(sample, use_pixel_cache=False) for sample in split.samples))


def _load_image(sample: Sample, long_side: int | None) -> NDArray[np.uint8]:
    if not sample.use_pixel_cache:
        return _resize_image(read_image(sample), long_side)
    status = sample.path.stat()
    key, version = f"{sample.path.absolute()} {long_side}", (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    image = pixel_cache.read_entry(key, version)
    if image is None:
        image = _resize_image(read_image(sample), long_side)
        pixel_cache.write_entry(key, version, image)
    return image


def _resize_image(image: NDArray[np.uint8], long_side: int | None) -> NDArray[np.uint8]:
    height, width = image.shape[:2]
    if long_side is None or long_side == max(height, width):
        return image
    size = [min(math.ceil(length * (long_side / max(height, width))), long_side) for length in (width, height)]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR), np.uint8)
