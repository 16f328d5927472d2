"""The detections of one image, and their validation against a split."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from repro.data import Split, limits
from repro.data.directories import format_truncated_list
from repro.data.splits import map_task_labels
from repro.errors import ReproError

UNSCORED = -1  # the label of VisDrone's "others": neither a true nor a false positive, but it counts toward a cap


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections of one image. Indexing with a mask, indices or a slice selects rows."""

    boxes: NDArray[np.floating]  # (N, 4), left, top, right, bottom in pixels
    scores: NDArray[np.floating]  # (N,)
    labels: NDArray[np.integer]  # (N,), indices into the split's classes

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer] | slice) -> Detections:
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])

    def sort_by_score(self) -> Detections:
        """Return a copy sorted by descending score; ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")
        return Detections(self.boxes.take(order, axis=0), self.scores[order], self.labels[order])


def map_detections_to_task(split: Split, detections: Mapping[str, Detections], task: str) -> dict[str, Detections]:
    """Map `detections` from the classes of `split` to those of `task`, as `for_task` maps the ground truth."""
    labels = map_task_labels(split, task)
    if task == "all":
        return dict(detections)
    mapped = {}
    for name, image_detections in detections.items():
        selected = image_detections[np.isin(image_detections.labels, np.flatnonzero(labels >= 0))]
        mapped[name] = Detections(selected.boxes, selected.scores, labels[selected.labels])
    return mapped


def validate_detections(split: Split, detections: Mapping[str, Detections]) -> list[Detections]:
    """Validate `detections`, and return them in float64 in the order of `split.samples`."""
    names = {sample.name for sample in split.samples}
    if missing := names - detections.keys():
        raise ReproError(
            f"no detections were given for {format_truncated_list(missing)}; give an empty set where nothing was found"
        )
    if unknown := detections.keys() - names:
        raise ReproError(f"{split.dataset} {split.name} has no image named {format_truncated_list(unknown)}")
    return [_validate_detections(sample.name, detections[sample.name], len(split.classes)) for sample in split.samples]


def _validate_detections(name: str, detections: Detections, class_count: int) -> Detections:
    boxes, scores, labels = (
        np.asarray(part, np.float64) for part in (detections.boxes, detections.scores, detections.labels)
    )
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if not boxes.shape == (*scores.shape, 4) == (*labels.shape, 4) or boxes.ndim != 2:
        shapes = f"{boxes.shape}, {scores.shape} and {labels.shape}"
        raise ReproError(f"{name}: boxes, scores and labels have shapes {shapes}, not (n, 4), (n,) and (n,)")
    limits.require_within(name, len(scores), limits.DETECTIONS_PER_IMAGE, "detections")
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ReproError(f"{name}: a detection's box or score is not finite")
    unknown = (labels < UNSCORED) | (labels >= class_count) | (labels != np.floor(labels))
    if unknown.any():
        raise ReproError(f"{name}: unknown class {labels[unknown][0]:g}; expected 0 to {class_count - 1}")
    return Detections(boxes, scores, labels.astype(np.int64))
