"""Fused accumulation and compilation of the training step.

The weights are constant within an accumulation window, so its micro-batches can run as one batch and give the same
gradients, provided that normalization statistics and loss denominators stay per micro-batch.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from repro.acceleration.cuda.ghost_norm import GhostNormalization
from repro.acceleration.gpu_memory import measure_forward_pass
from repro.models.detector import Detector
from repro.utils.devices import create_autocast

MAX_PASS_PIXELS = 64 * 640**2  # an estimate of the size from which kernels outlast their launches
MEMORY_FRACTION = 0.8  # of the free GPU memory


def compute_max_group_count(network: Detector, images: Tensor, window: int, dtype: torch.dtype | None = None) -> int:
    """Return the most micro-batches that one pass can hold, as a divisor of `window`.

    Args:
        network: In training mode, on a GPU. A copy measures the memory of one eager pass, which bounds a compiled one.
        images: (B, 3, H, W) one micro-batch.
        window: The micro-batches in one optimizer update.
        dtype: The autocast type, by default the device's.
    """
    limit = min(window, MAX_PASS_PIXELS // images[:, 0].numel())
    if limit <= 1:
        return 1
    probe = copy.deepcopy(network)
    GhostNormalization(probe, len(images), 1)
    with create_autocast(images.device, dtype):
        pass_bytes = measure_forward_pass(probe, images)[1]
    del probe
    torch.cuda.empty_cache()
    limit = min(limit, int(MEMORY_FRACTION * torch.cuda.mem_get_info(images.device)[0] / pass_bytes))
    return max(count for count in range(1, max(limit, 1) + 1) if window % count == 0)


class CompiledForward:
    """A network's dense layers as one compiled graph of a fixed batch size. The sparse loss stays outside it.

    Shorter passes, as in warm-up, are padded with blank images, so that no length causes a recompilation.

    Args:
        network: Its normalization must be per group if passes can be short, so that padding affects no real image.
        image_count: The images in a full pass.
        mode: A mode of `torch.compile`.
    """

    def __init__(self, network: Detector, image_count: int, mode: str) -> None:
        self.image_count = image_count
        self.forward = torch.compile(network.predict, mode=mode, fullgraph=True, dynamic=False)

    def __call__(self, images: Tensor) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        if len(images) == self.image_count:
            return self.forward(images)
        padded = torch.empty(
            (self.image_count, *images.shape[1:]),
            dtype=images.dtype,
            device=images.device,
            memory_format=torch.channels_last,
        ).zero_()
        padded[: len(images)] = images
        return self.forward(padded).split(len(images))[0]
