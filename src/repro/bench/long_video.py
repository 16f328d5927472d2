"""`track` on a long video, whose time per frame and memory must not grow with its length."""

from pathlib import Path
from typing import Any

from repro.bench import video
from repro.bench.frames import VIDEO_FPS

FRAME_COUNT = 3 * 60 * VIDEO_FPS


def run(data: Path, weights: Path | None = None, frame_count: int = FRAME_COUNT) -> list[dict[str, Any]]:
    """Return the `track` row of the video benchmark."""
    return video.run(data, weights, frame_count, modes=("track",))
