"""Object counts per class: of detections in still images, and of unique tracks in a sequence."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class FrameDetections:
    """The detections of one image or video frame."""

    source: str
    number: int | None  # from 1, in a video or a stream; None for an image
    shape: tuple[int, int]  # height and width
    rows: list[list[float]]  # xyxy box in pixels, score and class
    track_ids: list[int | None] | None = None  # None if no tracker ran; an id is None for a box in no confirmed track
    stream_index: int = 0  # concurrent streams have a tracker each
    starts_sequence: bool = False  # whether the tracker was reset, so that its ids denote new objects


class ObjectCounter:
    """A track counts once, under the class with the highest total score over its frames.

    Args:
        names: The class names by index.
    """

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names = names
        self._counts: Counter[int] = Counter()
        self._units: set[str] = set()
        self._class_scores: dict[int, dict[int, dict[int, float]]] = defaultdict(dict)  # by stream, track and class

    @property
    def counts(self) -> dict[str, int]:
        """The number of objects of each class, by name."""
        counts = dict.fromkeys(self.names.values(), 0)
        for label, count in self._counts.items():
            counts[self.names[label]] += count
        return counts

    @property
    def unit(self) -> str:
        """What `counts` counts: "detections", "tracks" or, for images with videos, "detections and tracks"."""
        return " and ".join(sorted(self._units)) or "detections"

    def add_frame(self, frame: FrameDetections) -> None:
        """Count the detections of `frame` or, if it was tracked, its new tracks."""
        self._units.add("detections" if frame.track_ids is None else "tracks")
        if frame.track_ids is None:
            return self._counts.update(int(row[5]) for row in frame.rows)
        tracks = self._class_scores[frame.stream_index]
        if frame.starts_sequence:
            tracks.clear()
        for (*_, score, label), track_id in zip(frame.rows, frame.track_ids, strict=True):
            if track_id is None:
                continue
            if scores := tracks.setdefault(track_id, {}):
                self._counts[max(scores, key=scores.__getitem__)] -= 1
            scores[int(label)] = scores.get(int(label), 0) + score
            self._counts[max(scores, key=scores.__getitem__)] += 1
