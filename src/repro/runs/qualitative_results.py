"""Qualitative results on a subset images, stored in a record so that the book can draw them without the weights."""

import base64
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch
from ultralytics.data.augment import LetterBox

from repro.blocks.dga import DGA
from repro.data import Sample, Split, read_image, select
from repro.engine.inference import stack_images
from repro.models.detector import Detector
from repro.runs.store import Record
from repro.scoring import Detections, outcomes


def collect_qualitative_results(
    network: Detector, split: Split, detections: Mapping[str, Detections], imgsz: int, names: Sequence[str]
) -> Record:
    """Return a record's `collect_qualitative_results` field, for those of the images `names` that have `detections`.

    Returns:
        By image name: `hits` and `false_alarms`, the true and false positive boxes as (left, top, right, bottom) in
        source pixels; `missed`, the indices of the false negatives in the ground truth; and, if `network` has a DGA
        block, `guidance`, its map at input size `imgsz`.
    """
    names = [name for name in names if name in detections]
    if not names:
        return {}
    subset, results = select(split, names), {}
    image_outcomes = outcomes(subset, {name: detections[name] for name in names})
    for sample in subset.samples:
        outcome = image_outcomes[sample.name]
        results[sample.name] = {
            "hits": outcome.hits.boxes.round().astype(int).tolist(),
            "false_alarms": outcome.false_alarms.boxes.round().astype(int).tolist(),
            "missed": np.flatnonzero(outcome.missed).tolist(),  # indices, since the labels may not be redistributed
        } | _encode_guidance_map(network, sample, imgsz)
    return results


@torch.no_grad()
def _encode_guidance_map(network: Detector, sample: Sample, imgsz: int) -> Record:
    """Return DGA's map M_d, cropped to the unpadded image, as a base64 PNG with 32 gray levels."""
    dga = next((layer for layer in network.model if isinstance(layer, DGA)), None)
    if dga is None:
        return {}
    image = LetterBox(imgsz, auto=True)(image=read_image(sample))
    guidance_maps = []
    with dga.register_forward_hook(
        lambda module, inputs, output: guidance_maps.append(output[1][0, 0].sigmoid().cpu())
    ):
        network.eval().predict(stack_images([image]).to(next(dga.parameters())))
    cells_per_pixel = imgsz / max(sample.width, sample.height) * guidance_maps[0].shape[0] / image.shape[0]
    top, left = (
        round((map_size - image_size * cells_per_pixel) / 2)
        for map_size, image_size in zip(guidance_maps[0].shape, (sample.height, sample.width), strict=True)
    )
    unpadded_map = guidance_maps[0][top : len(guidance_maps[0]) - top, left : guidance_maps[0].shape[1] - left]
    png = cv2.imencode(".png", (unpadded_map * 255).byte().numpy() & 0xF8, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]
    return {"guidance": base64.b64encode(png.tobytes()).decode()}
