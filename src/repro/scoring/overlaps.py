"""The search for overlapping boxes in a whole split, without a detections x ground truth IoU matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample, limits
from repro.scoring.detections import Detections

_PAIRS_PER_BATCH = 50_000  # the temporary arrays of one batch fit in the L2 cache
_KEY_STEPS_PER_PIXEL = 16
_KEY_RANGE = 2**26  # the steps of the x coordinates from -2**21 to 2**21 px; others are clipped


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of many images in flat arrays. Indexing with a mask or indices selects rows."""

    corners: NDArray[np.floating]  # (N, 4)
    images: NDArray[np.int64]  # (N,), indices into the split's samples
    labels: NDArray[np.int64]  # (N,)

    @classmethod
    def concatenate(cls, images: Sequence[Sample] | Sequence[Detections]) -> Boxes:
        return cls(
            np.concatenate([image.boxes for image in images]),
            np.repeat(np.arange(len(images)), [len(image.labels) for image in images]),
            np.concatenate([image.labels for image in images]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Boxes:
        return Boxes(self.corners[rows], self.images[rows], self.labels[rows])

    def merge_classes(self) -> Boxes:
        """Return the same boxes with every label set to 0, for a class-agnostic search."""
        return replace(self, labels=np.zeros_like(self.labels))


@dataclass(frozen=True, eq=False)
class Pairs:
    """Overlapping pairs of a detection and a ground-truth box. Indexing with a mask or indices selects pairs."""

    detection_indices: NDArray[np.int64]  # (P,)
    gt_indices: NDArray[np.int64]  # (P,)
    ious: NDArray[np.floating]  # (P,)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Pairs:
        return Pairs(self.detection_indices[rows], self.gt_indices[rows], self.ious[rows])

    def sort_by_iou(self, prefer_first_on_tie: bool) -> Pairs:
        """Sort the pairs of each detection by descending IoU. `detection_indices` must be ascending."""
        is_repeated = np.diff(self.detection_indices) == 0
        rows = np.flatnonzero(np.append(is_repeated, False) | np.append(False, is_repeated))
        contested, order = self[rows], np.arange(len(self.ious))
        tie_breaker = contested.gt_indices if prefer_first_on_tie else -contested.gt_indices
        order[rows] = rows[np.lexsort((tie_breaker, -contested.ious, contested.detection_indices))]
        return self[order]

    def keep_first_per_detection(self) -> Pairs:
        """Return the first pair of each detection. `detection_indices` must be ascending."""
        return self[np.diff(self.detection_indices, prepend=-1) > 0]


def compute_intersection(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.floating]:
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_area(boxes: NDArray[np.floating]) -> NDArray[np.floating]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def find_overlapping_pairs(predicted: Boxes, ground_truth: Boxes, min_iou: np.floating) -> Pairs:
    """Return all batches of `generate_overlapping_pairs` as one. Raises past `limits.OVERLAPPING_PAIRS`."""
    batches, pair_count = [], 0
    for pairs in generate_overlapping_pairs(predicted, ground_truth, min_iou):
        batches.append((pairs.detection_indices, pairs.gt_indices, pairs.ious))
        pair_count += len(pairs.ious)
        limits.require_within(
            "the detections", pair_count, limits.OVERLAPPING_PAIRS, "or more overlaps with true boxes"
        )
    return Pairs(*map(np.concatenate, zip(*batches, strict=True)))


def generate_overlapping_pairs(predicted: Boxes, ground_truth: Boxes, min_iou: np.floating) -> Iterator[Pairs]:
    """Yield the same-image, same-class pairs with IoU >= `min_iou`, which is computed in the dtype of `min_iou`.

    Detection indices ascend, and all pairs of one detection are in the same batch.
    """
    # At IoU >= 0.5 a detection contains the ground-truth center. At a lower IoU, the center is within `margins` of it.
    margins = 0.01 + max(0.5 / float(min_iou) - 1, 0) * (predicted.corners[:, 2] - predicted.corners[:, 0])
    max_label = int(max(predicted.labels.max(initial=0), ground_truth.labels.max(initial=0)))
    gt_centers = ground_truth.corners[:, 0::2].mean(axis=1)
    gt_keys = _compute_search_keys(ground_truth, gt_centers, max_label)
    gt_order = np.argsort(gt_keys)
    gt_keys, gt_centers_y = gt_keys[gt_order], ground_truth.corners[gt_order, 1::2].mean(axis=1)
    left_keys = _compute_search_keys(predicted, predicted.corners[:, 0] - margins, max_label)
    right_keys = _compute_search_keys(predicted, predicted.corners[:, 2] + margins, max_label)
    starts, stops = np.searchsorted(gt_keys, left_keys), np.searchsorted(gt_keys, right_keys, side="right")
    nearby = np.flatnonzero(stops > starts)
    counts = (stops - starts)[nearby]
    limits.require_within("the detections", int(counts.sum()), limits.NEARBY_PAIRS, "pairings with nearby true boxes")
    batch_starts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_PER_BATCH, counts.sum(), _PAIRS_PER_BATCH))
    for batch, sizes in zip(np.split(nearby, batch_starts), np.split(counts, batch_starts), strict=True):
        rows = np.repeat(batch, sizes)
        key_indices = np.arange(len(rows)) + np.repeat(starts[batch] - sizes.cumsum() + sizes, sizes)
        # The same bound on the y coordinate rejects most candidates before their IoU is computed.
        top, bottom = predicted.corners[batch, 1], predicted.corners[batch, 3]
        radii = 0.01 + max(0.5 / float(min_iou) - 0.5, 0.5) * (bottom - top)
        distances = np.abs(gt_centers_y[key_indices] - np.repeat((top + bottom) / 2, sizes))
        candidates = np.flatnonzero(distances <= np.repeat(radii, sizes))
        rows, columns = rows[candidates], gt_order[key_indices[candidates]]
        a = predicted.corners.take(rows, axis=0).astype(min_iou.dtype, copy=False)
        b = ground_truth.corners.take(columns, axis=0).astype(min_iou.dtype, copy=False)
        intersections = compute_intersection(a, b)
        # Ultralytics' guard against 0 / 0 moves an IoU in single precision, and the others have none.
        epsilon = 1e-7 if min_iou.dtype == np.float32 else 1e-300
        ious = intersections / (compute_area(a) + compute_area(b) - intersections + epsilon)
        yield Pairs(rows, columns, ious)[ious >= min_iou]


def _compute_search_keys(boxes: Boxes, x: NDArray[np.floating], max_label: int) -> NDArray[np.int64]:
    """Return integers that sort by image, then by label, which may be -1, and then by the quantized `x`."""
    steps = (x * _KEY_STEPS_PER_PIXEL + _KEY_RANGE // 2).clip(0, _KEY_RANGE - 1).astype(np.int64)
    return (boxes.images * (max_label + 2) + boxes.labels) * _KEY_RANGE + steps
