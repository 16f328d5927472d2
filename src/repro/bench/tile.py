"""Sliced inference on large frames stitched from val, against SAHI and Ultralytics with the same weights and tiles."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ultralytics import YOLO

from repro.api import load
from repro.bench.frames import stitch_frames
from repro.bench.subprocesses import Pause, compare_in_subprocesses
from repro.bench.upstream import load_upstream_model
from repro.bench.weights import prepare_checkpoint
from repro.data import Split, for_task, open_split
from repro.engine.tiling import Tiling
from repro.errors import ReproError
from repro.scoring import Detections, score
from repro.utils.devices import select_device

FRAME_COUNT = 6
COLUMNS, ROWS = 3, 4  # 4080 x 3060 px from VisDrone val, about the size of a 12-megapixel camera's frame
CONFIDENCES = (0.25, 0.01)  # SAHI's default merge is greedy NMM by IoS, and below a confidence of 0.1 it is NMS by IoU
UPSTREAM_MAX_DETECTIONS = 100_000  # upstream's default of 300 would cap a whole frame, and ours caps each tile

FrameDetector = Callable[[Path], NDArray]  # from an image file to (N, 6) rows of xyxy box, score and class


def run(data: Path, weights: Path | None = None, frame_count: int = FRAME_COUNT) -> list[dict[str, Any]]:
    """Return one row per confidence and peer, with the seconds per frame and the `ultralytics` protocol's AP."""
    if not find_spec("sahi"):
        raise ReproError('This benchmark needs SAHI: pip install ".[dev]".')
    val = open_split(data, "val")
    with prepare_checkpoint(data, weights) as checkpoint:
        val = for_task(val, load(checkpoint).ckpt["task"])
        split = stitch_frames(val, checkpoint.with_name("frames"), frame_count, COLUMNS, ROWS)
        frame_count, (width, height) = len(split.samples), split.samples[0].get_size()
        return [
            compare_in_subprocesses(
                f"{frame_count} frames of {width} x {height}, conf={confidence}",
                peer,
                partial(_detect, _create_detector, checkpoint, split, confidence),
                partial(_detect, create_peer, checkpoint, split, confidence),
                iterations=frame_count,
                warmup=0,
            )
            for confidence in CONFIDENCES
            for peer, create_peer in (("SAHI", _create_sahi), ("YOLO.predict(tile=True)", _create_upstream_detector))
        ]


def _detect(
    create_detector: Callable[[Path, float], FrameDetector],
    checkpoint: Path,
    split: Split,
    confidence: float,
    pause: Pause,
) -> None:
    detect, detections = create_detector(checkpoint, confidence), {}
    for sample in split.samples:
        pause()
        rows = detect(sample.path)
        detections[sample.name] = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))
    scores = score(split, detections, "ultralytics")  # it adds to the last iteration, which the median discounts
    pause(boxes=sum(map(len, detections.values())), ap50=scores["ap50"], ap=scores["ap"])


def _create_detector(checkpoint: Path, confidence: float) -> FrameDetector:
    model = load(checkpoint)
    model.predict(np.zeros((64, 64, 3), np.uint8), tile=32)  # warm-up
    return lambda path: model.predict(path, tile=True, conf=confidence)[0].boxes.data.cpu().numpy()


def _load_peer_model(checkpoint: Path) -> YOLO:
    """Return the checkpoint in Ultralytics' `YOLO`, with the `imgsz` and thresholds that are our defaults."""
    upstream = load_upstream_model(checkpoint)
    upstream.overrides |= load(checkpoint).overrides
    return upstream


def _create_upstream_detector(checkpoint: Path, confidence: float) -> FrameDetector:
    settings = {"conf": confidence, "max_det": UPSTREAM_MAX_DETECTIONS, "verbose": False}
    predict = partial(_load_peer_model(checkpoint).predict, tile=True, tile_overlap=Tiling.overlap, **settings)
    predict(np.zeros((64, 64, 3), np.uint8))  # warm-up
    return lambda path: predict(path)[0].boxes.data.cpu().numpy()


def _create_sahi(checkpoint: Path, confidence: float) -> FrameDetector:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    upstream = _load_peer_model(checkpoint)
    side = upstream.overrides["imgsz"]
    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model=upstream, confidence_threshold=confidence, image_size=side, device=str(select_device())
    )
    model.perform_inference(np.zeros((64, 64, 3), np.uint8))  # warm-up

    def detect(path: Path) -> NDArray:
        result = get_sliced_prediction(str(path), model, side, side, Tiling.overlap, Tiling.overlap, verbose=0)
        rows = [(*each.bbox.to_xyxy(), each.score.value, each.category.id) for each in result.object_prediction_list]
        return np.array(rows, float).reshape(-1, 6)

    return detect
