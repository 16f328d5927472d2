"""`predict` and `track` on a 1080p video, against Ultralytics with the same network, thresholds and tracker."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from repro.api import load
from repro.api.tracking import DEFAULT_TRACKER
from repro.bench.frames import write_flight_video
from repro.bench.subprocesses import Pause, compare_in_subprocesses
from repro.bench.upstream import load_upstream_model
from repro.bench.weights import prepare_checkpoint
from repro.data import open_split

FRAME_COUNT = 150


def run(
    data: Path, weights: Path | None = None, frame_count: int = FRAME_COUNT, modes: Sequence[str] = ("predict", "track")
) -> list[dict[str, Any]]:
    """Return one row per mode, for one pass over a pan across val images.

    `first_ms` and `last_ms` are the time per frame in the first and the last 10 % of the video, and `growth_mb` is the
    change in resident memory over its second half.
    """
    split = open_split(data, "val")
    with prepare_checkpoint(data, weights) as checkpoint:
        video = write_flight_video(split, checkpoint.with_name("flight.mp4"), frame_count)
        return [
            compare_in_subprocesses(
                f"{mode}, {frame_count:,} frames",
                f"YOLO.{mode}",
                partial(_process_video, checkpoint, video, mode, False),
                partial(_process_video, checkpoint, video, mode, True),
                iterations=1,
                warmup=0,
            )
            for mode in modes
        ]


def _process_video(checkpoint: Path, video: Path, mode: str, is_peer: bool, pause: Pause) -> None:
    model, settings = load(checkpoint), {}
    if is_peer:
        model, settings = load_upstream_model(checkpoint), model.overrides | {"tracker": DEFAULT_TRACKER}
    process = partial(getattr(model, mode), **settings)
    for _ in range(2):  # warm-up
        process(np.zeros((64, 64, 3), np.uint8))
    pause()
    track_ids: set[float] = set()
    times, resident_bytes, box_count = [time.perf_counter()], [], 0
    for result in process(video, stream=True):
        times.append(time.perf_counter())
        resident_bytes.append(psutil.Process().memory_info().rss)
        box_count += len(result)
        track_ids.update(result.boxes.id.tolist() if result.boxes.is_track else ())
    milliseconds = 1000 * np.diff(times)
    window = max(len(milliseconds) // 10, 1)
    pause(
        boxes=box_count,
        tracks=len(track_ids),
        first_ms=float(milliseconds[:window].mean()),
        last_ms=float(milliseconds[-window:].mean()),
        growth_mb=(resident_bytes[-1] - resident_bytes[len(resident_bytes) // 2]) // 2**20,
    )
