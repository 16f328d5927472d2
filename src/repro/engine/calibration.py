"""BatchNorm statistics that fit the weights: re-estimated for averaged weights, or frozen in a short fine-tune.

An EMA's running statistics are an average of those of earlier weights, not those of the averaged weights. The
mismatch costs several AP points after a long run, and all of them after a very short one.
"""

import math

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from repro.data.training.batches import BatchDataset
from repro.data.training.loader import build_loader
from repro.models.detector import Detector
from repro.utils.devices import create_autocast

MIN_IMAGES = 32
MAX_BATCHES = 100
MAX_PIXELS = 2**28  # 655 images of 640 px, which take 0.8 GB
MAX_FROZEN_IMAGES = 5_000  # a longer fine-tune has the updates to adapt its weights to new statistics


def load_calibration_images(batches: BatchDataset, step_count: int, device: torch.device) -> list[Tensor]:
    """Return the (B, 3, H, W) uint8 images of a run's last `step_count` steps, within the limits above."""
    batch_pixels = batches.inputs.batch * batches.inputs.input_size**2
    count = max(step_count, math.ceil(MIN_IMAGES / batches.inputs.batch))
    count = min(count, MAX_BATCHES, math.ceil(MAX_PIXELS / batch_pixels))
    first_step = max(len(batches) - count, 0)  # a very short run is extended by further augmented batches
    return [batch["img"] for batch in build_loader(batches, range(first_step, first_step + count), device)]


def calibrate_batch_norm(network: Detector, image_batches: list[Tensor], dtype: torch.dtype | None = None) -> None:
    """Set `network`'s running statistics to their mean over `image_batches`, under autocast to `dtype`."""
    device = next(network.parameters()).device
    inputs = (images.to(device, non_blocking=True) / 255 for images in image_batches)
    with create_autocast(device, dtype):
        update_bn((images.to(next(network.parameters()).dtype) for images in inputs), network)


def freeze_batch_norm(network: Detector, image_count: int) -> bool:
    """Keep the running statistics of a fine-tune on `image_count` images, if it is short and every layer has some.

    Small batches of new images would shift every layer's statistics at once, and a short run cannot recover from that.

    Returns:
        Whether the layers were put in evaluation mode.
    """
    layers = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm)]
    if image_count > MAX_FROZEN_IMAGES or not all(layer.get_buffer("running_mean").any() for layer in layers):
        return False
    for layer in layers:
        layer.eval()
    return True
