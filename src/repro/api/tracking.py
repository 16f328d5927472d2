"""The default tracker, and the track ids of each frame's detections."""

from pathlib import Path
from typing import Any

from ultralytics.engine.results import Results
from ultralytics.trackers import BOTSORT
from ultralytics.utils import YAML, IterableSimpleNamespace

DEFAULT_TRACKER = str(Path(__file__).with_name("tracker.yaml"))


def create_default_tracker() -> BOTSORT:
    """Return a tracker with the settings of `DEFAULT_TRACKER`."""
    return BOTSORT(IterableSimpleNamespace(**YAML.load(DEFAULT_TRACKER)))


def get_track_ids(result: Results) -> list[int | None]:
    """Return the id of each box of a result of `track`. Boxes have none in a frame without a confirmed track."""
    return result.boxes.id.long().tolist() if result.boxes.is_track else [None] * len(result)


def assign_track_ids(tracker: Any, result: Results) -> list[int | None]:
    """Update `tracker` with a result of `predict`, which is not modified, and return each box's id or None."""
    tracks = tracker.update(result.boxes.cpu().numpy(), result.orig_img)  # box, id, score, class and box index
    ids = {int(track[-1]): int(track[4]) for track in tracks}
    return [ids.get(index) for index in range(len(result))]
