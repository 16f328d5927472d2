"""Detection of results that match the ground truth only under another column order, image mapping or class numbering.

Each check compares the results as read with alternative readings, and raises only if one fits far better. A weak
detector fits none of them, and is scored.
"""

import logging
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample, Split
from repro.errors import ReproError
from repro.scoring.detections import UNSCORED, Detections
from repro.scoring.overlaps import compute_area, compute_intersection

_MAX_IMAGES = 100  # evenly spaced over the split
_MAX_BOXES = 200  # in one image
_MAX_MAPPING_IMAGES = 8
_MAX_MAPPING_BOXES = 8
_MIN_IOU = 0.5
_MIN_RECALL_RATIO = 4  # by which another column order must improve recall
# Each box format's matrix converts its four columns to xyxy.
_BOX_FORMATS = {
    "left top width height": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "center-x center-y width height": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
    "left top right bottom": np.eye(4),
}
_OVERRIDE_HINT = "--no-verify skips this check"

_Pairs = Sequence[tuple[Sample, Detections]]

log = logging.getLogger(__name__)


def verify_alignment(
    path: Path, split: Split, detections: Mapping[str, Detections], first_class_id: int, is_yolo: bool
) -> None:
    """Raise `ReproError` if `detections` fit `split` only under another reading, and warn if they fit under none.

    Args:
        path: The results' path, for messages.
        split: The ground truth.
        detections: The results as read, by sample name.
        first_class_id: The id that was read as the first class.
        is_yolo: Whether the boxes were read as normalized center and size, and not as left, top and size in pixels.
    """
    samples = [sample for sample in split.samples if len(sample.boxes) and len(detections.get(sample.name, ()))]
    pairs = _subsample([(sample, detections[sample.name]) for sample in samples], _MAX_IMAGES)
    gt_labels, labels = _match_ignoring_class(pairs)
    gt_count = sum(len(sample.boxes[:_MAX_BOXES]) for sample, _ in pairs)
    cause = None
    if _MIN_RECALL_RATIO * len(labels) < gt_count:
        min_matches = max(_MIN_RECALL_RATIO * len(labels) + 1, min(20, 0.2 * gt_count))
        cause = _diagnose_column_order(pairs, is_yolo, min_matches) or _diagnose_image_mapping(pairs, split)
    if cause := cause or _diagnose_class_numbering(gt_labels, labels, split.classes, first_class_id):
        raise ReproError(f"{path}: the detections match the ground truth only if {cause}. {_OVERRIDE_HINT}")
    if 100 * np.count_nonzero(gt_labels == labels) < gt_count:
        log.warning("%s: under 1 %% of the ground truth is detected; check the dataset, split and image scale", path)


def _diagnose_column_order(pairs: _Pairs, is_yolo: bool, min_matches: float) -> str | None:
    expected = "center-x center-y width height" if is_yolo else "left top width height"
    match_counts = {}
    for box_format, score_first, y_first in product(_BOX_FORMATS, (False, True), (False, True)):
        reinterpreted = []
        for sample, detections in pairs:
            scale = np.tile(sample.get_size(), 2) if is_yolo else 1
            columns = np.column_stack(
                [detections.boxes / scale @ np.linalg.inv(_BOX_FORMATS[expected]), detections.scores]
            )
            columns = np.roll(columns, -1, axis=1) if score_first else columns
            boxes = columns[:, [1, 0, 3, 2] if y_first else [0, 1, 2, 3]] @ _BOX_FORMATS[box_format] * scale
            reinterpreted.append((sample, Detections(boxes, columns[:, 4], detections.labels)))
        names = [box_format.split()[index] for index in ((1, 0, 3, 2) if y_first else range(4))]
        order = " ".join(["score", *names] if score_first else [*names, "score"])
        match_counts[order] = len(_match_ignoring_class(reinterpreted)[0])
    order = max(match_counts, key=match_counts.__getitem__)
    if match_counts[order] < min_matches:
        return None
    return f"their column order is `{order}`, but this format's is `{expected} score`; reorder the columns"


def _diagnose_image_mapping(pairs: _Pairs, split: Split) -> str | None:
    """Look for the image in the whole split that best fits each of a few images' top detections."""
    gt_boxes = np.concatenate([sample.boxes for sample in split.samples])
    image_indices = np.repeat(np.arange(len(split.samples)), [len(sample.boxes) for sample in split.samples])
    probes, better_names = _subsample(pairs, _MAX_MAPPING_IMAGES), {}
    for sample, detections in probes:
        boxes = detections.sort_by_score().boxes[: min(_MAX_MAPPING_BOXES, len(sample.boxes))]
        min_iou = 0.7 if len(boxes) >= 3 else 0.9  # one or two boxes overlap some image's by chance
        matched = [np.unique(image_indices[_compute_iou(box[None], gt_boxes)[0] >= min_iou]) for box in boxes]
        counts = np.bincount(np.concatenate(matched), minlength=1)
        own_count = int((_compute_iou(boxes, sample.boxes).max(axis=1) >= _MIN_IOU).sum())
        if counts.max() >= max(min(3, len(boxes)), len(boxes) / 2, 2 * own_count + 1):
            better_names[sample.name] = split.samples[counts.argmax()].name
    if 2 * len(set(better_names.values())) < max(len(probes), 3):
        return None
    name, better_name = next(iter(better_names.items()))
    return (
        f"the image mapping is different: those of {name} fit {better_name}; "
        "name results by the images' stems, or pass the COCO JSON that numbers the images as --data"
    )


def _diagnose_class_numbering(
    gt_labels: NDArray[np.int64], labels: NDArray[np.int64], classes: Sequence[str], first_class_id: int
) -> str | None:
    """Look for a one-to-one relabeling that explains the (M,) label pairs of matched boxes far better."""
    if not (labels != gt_labels).any():
        return None
    from scipy.optimize import linear_sum_assignment

    present, indices = np.unique([labels, gt_labels], return_inverse=True)
    confusion = np.zeros((len(present), len(present)), np.int64)  # (detected class, ground-truth class)
    np.add.at(confusion, tuple(indices.reshape(2, -1)), 1)
    rows, columns = linear_sum_assignment(confusion, maximize=True)
    relabeled, correct = confusion[rows, columns], confusion.diagonal()
    is_moved = (relabeled > 3 * correct) & (relabeled > 0.5 * confusion.sum(axis=1))
    gain, total = (relabeled - correct)[is_moved].sum(), len(labels)
    all_classes_moved = correct.sum() <= 0.1 * total and gain >= max(2, 0.5 * total)
    some_classes_moved = is_moved.sum() >= 2 and gain >= max(10, 0.15 * total)
    if not (all_classes_moved or some_classes_moved):
        return None
    label, gt_label = (int(present[axis[(relabeled * is_moved).argmax()]]) for axis in (rows, columns))
    offset, example = label - gt_label, f"those read as {classes[label]} are {classes[gt_label]}"
    if np.count_nonzero(labels - gt_labels == offset) >= 0.9 * relabeled.sum():
        return f"their class ids have an offset of {offset:+}: {example}; pass --first-class {first_class_id + offset}"
    return f"their class order is different: {example}; pass the detector's order as --class-names"


def _match_ignoring_class(pairs: _Pairs) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Match each ground-truth box to its highest-scoring overlapping detection. Returns both (M,) label arrays."""
    gt_labels, labels = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for sample, detections in pairs:
        top = detections[detections.labels != UNSCORED].sort_by_score()[:_MAX_BOXES]
        if len(top):
            overlaps = _compute_iou(sample.boxes[:_MAX_BOXES], top.boxes) >= _MIN_IOU
            is_matched = overlaps.any(axis=1)
            gt_labels.append(sample.labels[:_MAX_BOXES][is_matched])
            labels.append(top.labels[overlaps.argmax(axis=1)[is_matched]].astype(np.int64))
    return np.concatenate(gt_labels), np.concatenate(labels)


def _compute_iou(boxes: NDArray, other_boxes: NDArray) -> NDArray[np.float64]:
    """Return the (N, M) IoU of (N, 4) and (M, 4) xyxy boxes."""
    first, second = boxes[:, None], other_boxes[None]
    shared = compute_intersection(first, second)
    return shared / (np.abs(compute_area(first)) + np.abs(compute_area(second)) - shared).clip(1e-9)


def _subsample(pairs: _Pairs, max_count: int) -> _Pairs:
    return pairs[:: -(-len(pairs) // max_count) or 1]
