"""Frames per second, which DGF-YOLO's tables report without a protocol."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray
from ultralytics.engine.model import Model as UltralyticsModel

from repro.api import Model, load
from repro.data import Split, read_image
from repro.runs.model_sizes import format_speed_key
from repro.runs.provenance import describe_provenance
from repro.runs.store import Record
from repro.utils.devices import select_device
from repro.utils.timing import time_interleaved

FRAME_COUNT = 12


def measure_fps(networks: Iterable[tuple[str, int, dict[str, Any], int]], split: Split) -> Record:
    """Measure untrained networks at batch 1, from a decoded frame to boxes. The first frame is a warm-up.

    Args:
        networks: Each one's model name, class count, builder options and `imgsz`.
        split: The source of the frames.
    """
    frames = [read_image(sample) for sample in split.samples[:: max(len(split.samples) // FRAME_COUNT, 1)]]
    distinct = {format_speed_key(*network): network for network in networks}
    calls = [
        _bind_frames(load(name, classes=classes, **options), frames, imgsz)
        for name, classes, options, imgsz in distinct.values()
    ]
    seconds = map(statistics.median, time_interleaved(calls, len(frames) - 1, warmup=1))
    fps = {key: round(1 / median, 2) for key, median in zip(distinct, seconds, strict=True)}
    return describe_provenance(select_device()) | {"fps": fps}


def _bind_frames(model: Model, frames: Sequence[NDArray], imgsz: int) -> Callable[[], Any]:
    """Return a function that predicts on the next frame, through the base class, which accepts untrained weights."""
    remaining = iter(frames)
    return lambda: UltralyticsModel.predict(model, next(remaining), imgsz=imgsz)
