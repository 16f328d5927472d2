"""Ultralytics' `multi_scale`: each batch is resized on its device to a random multiple of the largest stride."""

import random

from torch import Tensor
from torch.nn.functional import interpolate

from repro.config.recipe import InputSettings

STRIDE = 32
MIN_SIZE = 64  # below it, BatchNorm would get one value per channel from a batch of one image


def _list_unrounded_sizes(size: int, fraction: float) -> range:
    return range(max(MIN_SIZE, int(size * (1 - fraction))), int(size * (1 + fraction) + STRIDE))


def get_largest_input_size(inputs: InputSettings) -> int:
    """Return the side of the largest input of a run."""
    return _list_unrounded_sizes(inputs.input_size, inputs.multi_scale)[-1] // STRIDE * STRIDE


def resize_batch(images: Tensor, fraction: float, seed: int, step: int) -> Tensor:
    """Resize (B, 3, S, S) `images` by up to `fraction` of S. The size depends only on `seed` and `step`."""
    sizes = _list_unrounded_sizes(images.shape[-1], fraction)
    size = random.Random(f"{seed} {step} multi_scale").choice(sizes) // STRIDE * STRIDE
    return images if size == images.shape[-1] else interpolate(images, size, mode="bilinear")
