"""`detections.csv` and `detections.json`, which are appended to and are complete after every frame."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from repro.api.counting import FrameDetections, ObjectCounter
from repro.utils.spreadsheets import escape_formula

CSV_NAME, JSON_NAME = "detections.csv", "detections.json"
CORNER_NAMES = ("x1", "y1", "x2", "y2")
CSV_COLUMNS = ("source", "frame", "track_id", "class", "name", "confidence", *CORNER_NAMES)
BOX_DECIMALS, SCORE_DECIMALS = 2, 5


class DetectionFiles:
    """Create or replace both files. Methods raise `OSError` for a failed write.

    Args:
        directory: An existing directory.
        names: The class names by index.
        sources: The paths that are known in advance. If these or `names` are not ASCII, the CSV file starts with a
            byte order mark, without which Excel does not decode UTF-8.
    """

    def __init__(self, directory: Path, names: Mapping[int, str], sources: Iterable[str] = ()) -> None:
        self.csv_path, self.json_path = directory / CSV_NAME, directory / JSON_NAME
        self.names, self.counter = names, ObjectCounter(names)
        is_ascii = all(map(str.isascii, (*names.values(), *sources)))
        self.csv_path.write_text(",".join(CSV_COLUMNS) + "\n", "utf-8" if is_ascii else "utf-8-sig", newline="")
        self.json_path.write_bytes(b"")
        self._trailer_offset, self._separator = 0, "\n"
        self._append_json(f'{{"classes": {json.dumps(list(names.values()))}, "frames": [')

    def append_frame(self, frame: FrameDetections) -> None:
        """Add one CSV row per detection, and one JSON entry whose detections have the keys of `Results.summary`."""
        self.counter.add_frame(frame)
        rows, detections, source = [], [], escape_formula(frame.source)
        track_ids = frame.track_ids or [None] * len(frame.rows)
        for (*box, score, label), track_id in zip(frame.rows, track_ids, strict=True):
            corners = {name: round(value, BOX_DECIMALS) for name, value in zip(CORNER_NAMES, box, strict=True)}
            name, score = self.names[int(label)], round(score, SCORE_DECIMALS)
            rows.append((source, frame.number, track_id, int(label), escape_formula(name), score, *corners.values()))
            detections.append(
                {"name": name, "class": int(label), "confidence": score, "box": corners, "track_id": track_id}
            )
        with self.csv_path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_STRINGS, lineterminator="\n").writerows(rows)
        entry = {"source": frame.source, "frame": frame.number, "width": frame.shape[1], "height": frame.shape[0]}
        self._append_json(self._separator + json.dumps(entry | {"detections": detections}))
        self._separator = ",\n"

    def _append_json(self, text: str) -> None:
        """Overwrite the document's trailer with the ASCII `text` and a trailer that has the current counts."""
        trailer = f'\n], "counted": "{self.counter.unit}", "counts": {json.dumps(self.counter.counts)}}}\n'
        with self.json_path.open("r+b") as file:
            file.seek(self._trailer_offset)
            file.write((text + trailer).encode())
            file.truncate()
        self._trailer_offset += len(text)
