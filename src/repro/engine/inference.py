"""Running a network over a split."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import batched
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from ultralytics.data.augment import LetterBox
from ultralytics.utils.ops import scale_boxes

from repro.acceleration import map_in_threads, optimize_for_inference
from repro.config.recipe import Recipe
from repro.data import read_image
from repro.data.sample import Sample, Split
from repro.engine.tiling import Tiling, crop_window, merge_detections
from repro.models.detector import Detector
from repro.scoring import Detections

GPU_BATCH_PIXELS = 32 * 640**2


def copy_for_inference(network: Detector) -> Detector:
    """Return a copy of `network` that `convert_for_inference` has converted."""
    return convert_for_inference(copy.deepcopy(network))


def convert_for_inference(network: Detector) -> Detector:
    """Make `network` channels-last and optimize it for inference after Conv-BN fusion, in place."""
    fused = network.eval().fuse(verbose=False).to(memory_format=torch.channels_last)
    optimize_for_inference(fused)
    return fused


def stack_images(images: Sequence[NDArray]) -> torch.Tensor:
    """Stack BGR images of one size into a channels-last input, in NumPy so that no intra-op threads start."""
    pixels = np.stack([cv2.cvtColor(image, cv2.COLOR_BGR2RGB) for image in images])
    return torch.from_numpy(np.divide(pixels, 255, dtype=np.float32)).permute(0, 3, 1, 2)


def detect(network: Detector, split: Split, recipe: Recipe, tiling: Tiling | None = None) -> dict[str, Detections]:
    """Detect in float32 on the network's device, with images resized as `predict` does.

    Args:
        network: It is not modified.
        split: The images.
        recipe: Provides `imgsz`, `conf`, `iou` and `max_det`, which applies to each tile and to the whole image.
        tiling: Also detect in these tiles, and merge the boxes.

    Returns:
        Each image's detections in source pixels, by descending score.
    """
    import_module("torchvision")  # without it, Ultralytics' NMS runs in Python
    network, letterbox = copy_for_inference(network), LetterBox(recipe.imgsz, auto=True)
    device = next(network.parameters()).device
    batch_size = 1 if device.type == "cpu" else max(GPU_BATCH_PIXELS // recipe.imgsz**2, 1)

    def detect_batch(inputs: torch.Tensor, shape: Sequence[int]) -> list[NDArray]:
        outputs = [rows.cpu() for rows in network.detect(inputs, recipe.conf, recipe.iou, recipe.max_det)]
        for rows in outputs:
            rows[:, :4] = scale_boxes(inputs.shape[2:], rows[:, :4], shape)
        return [rows.numpy() for rows in outputs]

    def detect_batches[Item](batches: Iterable[Sequence[Item]], read: Callable[[Item], NDArray]) -> Iterator[NDArray]:
        """Yield each item's (n, 6) rows. The images that `read` returns for one batch have equal shapes."""

        def process_in_worker(batch: Sequence[Item]) -> tuple[Any, Sequence[int]]:
            images = list(map(read, batch))
            resized, shape = [letterbox(image=image) for image in images], images[0].shape[:2]
            return detect_batch(stack_images(resized), shape) if device.type == "cpu" else np.stack(resized), shape

        for _, future in map_in_threads(process_in_worker, batches):
            output, shape = future.result()
            if device.type != "cpu":
                with torch.inference_mode():
                    output = detect_batch(torch.from_numpy(output).to(device).flip(3).permute(0, 3, 1, 2) / 255, shape)
            yield from output

    def detect_in_tiles(sample: Sample, tiling: Tiling) -> NDArray:
        image = read_image(sample)
        windows = tiling.list_windows(*image.shape[:2])
        batches = [windows[:1], *batched(windows[1:], batch_size, strict=False)]
        detections = list(detect_batches(batches, partial(crop_window, image)))
        return merge_detections(detections, windows, recipe.conf)[: tiling.max_detections]

    batches = list(_batch_by_size(split, batch_size))
    samples = [sample for batch in batches for sample in batch]
    outputs = (detect_in_tiles(each, tiling) for each in samples) if tiling else detect_batches(batches, read_image)
    return {
        sample.name: Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))
        for sample, rows in zip(samples, outputs, strict=True)
    }


def _batch_by_size(split: Split, size: int) -> Iterator[list[Sample]]:
    by_size: dict[tuple[int, int], list[Sample]] = {}
    for sample in split.samples:
        by_size.setdefault((sample.width, sample.height), []).append(sample)
    for samples in by_size.values():
        for start in range(0, len(samples), size):
            yield samples[start : start + size]
