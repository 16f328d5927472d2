"""From matches to average precision and to the best-F1 point.

Each bootstrap replicate is a row of integer image weights, so detections are matched only once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from repro.scoring.matching import Matches, unpack_threshold_bits

Integration = Literal["exact", "coco", "ultralytics", "yolov12"]

RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1000)
_SMOOTHING_WINDOW = 101  # Ultralytics averages the F1 curve over this many of those confidences
_ELEMENTS_PER_BATCH = 1_000_000


@dataclass(frozen=True, eq=False)
class ClassMatches:
    """One class's detections, by descending score, and its ground truth."""

    true_positives: NDArray[np.bool_]  # (T, N)
    ignored: NDArray[np.bool_] | None  # (T, N)
    images: NDArray[np.int64]  # (N,)
    gt_images: NDArray[np.int64]  # (G,)

    @classmethod
    def select(cls, matches: Matches, label: int) -> ClassMatches:
        rows, ground_truth = matches.ranking[label], matches.ground_truth
        return cls(
            unpack_threshold_bits(matches.match_bits[rows], len(matches.thresholds)),
            None if matches.ignored is None else matches.ignored.take(rows, axis=1),
            matches.detections.images[rows],
            ground_truth.images[ground_truth.labels == label],
        )


def compute_unweighted_ap(true_positives: NDArray[np.bool_], gt_count: int, integration: Integration) -> float:
    """Return one class's AP. `true_positives`, (N,), marks its detections by descending score."""
    images, gt_images = np.zeros(len(true_positives), np.int64), np.zeros(gt_count, np.int64)
    matches = ClassMatches(true_positives[None], None, images, gt_images)
    return compute_average_precision(matches, np.ones((1, 1), np.int32), integration).item()


def compute_average_precision(
    matches: ClassMatches, weights: NDArray[np.int32], integration: Integration
) -> NDArray[np.float64]:
    """Return one class's AP, (replicates, thresholds), for image `weights` of shape (replicates, images).

    A replicate without ground truth of that class has AP 0.
    """
    images = matches.images
    gt_counts = weights @ np.bincount(matches.gt_images, minlength=weights.shape[1])
    match_indices = [np.flatnonzero(true_positives) for true_positives in matches.true_positives]
    result = np.zeros((len(weights), len(match_indices)))
    for batch in _iterate_batches(len(weights), len(images)):
        detection_weights = weights[batch].take(images, axis=1)  # (replicates, detections)
        cumulative_detections = detection_weights.cumsum(axis=1, dtype=np.int32)
        gt_count = gt_counts[batch].clip(1)
        required_counts = (
            None
            if integration == "exact"
            else _count_required_true_positives(gt_count, "left" if integration == "coco" else "right")
        )
        for threshold, indices in enumerate(match_indices):
            if not len(indices):
                continue
            # Precision peaks at true positives, so the envelope needs no other points.
            match_weights, detection_counts = (
                detection_weights.take(indices, axis=1),
                cumulative_detections.take(indices, axis=1),
            )
            if matches.ignored is not None:
                detection_counts -= (detection_weights * matches.ignored[threshold]).cumsum(axis=1, dtype=np.int32)[
                    :, indices
                ]
            true_positives = match_weights.cumsum(axis=1, dtype=np.int32)
            envelope = np.maximum.accumulate((true_positives / detection_counts.clip(1))[:, ::-1], axis=1)[:, ::-1]
            if required_counts is None:
                result[batch, threshold] = (match_weights * envelope).sum(axis=1) / gt_count
            else:
                sampled = _sample_envelope(envelope, true_positives, required_counts)
                if integration == "yolov12":
                    sampled += _extrapolate_precision(true_positives[:, -1], cumulative_detections[:, -1], gt_count)
                result[batch, threshold] = (
                    sampled.mean(axis=1) if integration == "coco" else np.trapezoid(sampled, RECALLS)
                )
    return result


def compute_pr_curves(true_positives: Sequence[NDArray[np.bool_]], gt_count: int) -> NDArray[np.float64]:
    """Return one class's precision envelopes, (thresholds, `RECALLS`), as COCO samples them. Their mean is its AP.

    Args:
        true_positives: For each IoU threshold, a mask over the detections that count, by descending score.
        gt_count: The number of ground-truth boxes, at least 1.
    """
    match_indices = (_count_required_true_positives(np.array([gt_count]), "left")[0] - 1).clip(0)
    curves = np.zeros((len(true_positives), len(RECALLS)))
    for curve, mask in zip(curves, true_positives, strict=True):
        match_ranks = 1 + np.flatnonzero(mask)
        envelope = np.maximum.accumulate((np.arange(1, len(match_ranks) + 1) / match_ranks)[::-1])[::-1]
        reached_indices = match_indices[match_indices < len(envelope)]
        curve[: len(reached_indices)] = envelope[reached_indices]
    return curves


def compute_confidence_curves(matches: Matches) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return precision and recall at the first IoU threshold, each (classes with ground truth, `CONFIDENCES`)."""
    gt_counts = np.unique(matches.ground_truth.labels, return_counts=True)[1]
    precision, recall = np.zeros((2, len(gt_counts), len(CONFIDENCES)))
    is_counted = ~matches.is_ignored()
    for index, ranked_rows in enumerate(matches.ranking.values()):
        rows = ranked_rows[is_counted[ranked_rows]]
        if len(rows):
            true_positives, negated_scores = matches.true_positives[0, rows].cumsum(), -matches.scores[rows]
            precision[index] = np.interp(
                -CONFIDENCES, negated_scores, true_positives / np.arange(1, len(rows) + 1), left=1
            )
            recall[index] = np.interp(-CONFIDENCES, negated_scores, true_positives / gt_counts[index], left=0)
    return precision, recall


def find_best_f1_point(matches: Matches) -> tuple[float, NDArray[np.float64], NDArray[np.float64]]:
    """Return the confidence of Ultralytics' best-F1 point, and each ground-truth class's precision and recall there."""
    precision, recall = compute_confidence_curves(matches)
    padded = np.pad(compute_f1(precision, recall).mean(axis=0), _SMOOTHING_WINDOW // 2, mode="edge")
    best = np.convolve(padded, np.full(_SMOOTHING_WINDOW, 1 / _SMOOTHING_WINDOW), mode="valid").argmax()
    return float(CONFIDENCES[best]), precision[:, best], recall[:, best]


def compute_f1(precision: NDArray[np.float64] | float, recall: NDArray[np.float64] | float) -> NDArray[np.float64]:
    return np.asarray(2 * precision * recall / (precision + recall + 1e-16))


def _extrapolate_precision(
    true_positive_counts: NDArray[np.int32], detection_counts: NDArray[np.int32], gt_counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Sample the line from the precision-recall curve's last point to (1, 0), as Ultralytics 8.3.63 does.

    Each argument has shape (replicates,). Returns (replicates, 101), with 0 below the last point's recall.
    """
    last_recall = (true_positive_counts / gt_counts)[:, None]
    last_precision = (true_positive_counts / detection_counts.clip(1))[:, None]
    line = last_precision * (1 - RECALLS) / np.where(last_recall < 1, 1 - last_recall, 1)
    return np.where(last_recall <= RECALLS, line, 0)


def _iterate_batches(replicates: int, detections: int) -> Iterator[slice]:
    size = max(_ELEMENTS_PER_BATCH // max(detections, 1), 1)
    return (slice(start, start + size) for start in range(0, replicates, size))


def _count_required_true_positives(gt_counts: NDArray[np.int64], side: Literal["left", "right"]) -> NDArray[np.int64]:
    """Return the fewest true positives with which recall reaches (left) or passes (right) each of the 101 recalls.

    COCO reads the envelope where a recall is reached. Ultralytics interpolates, but the envelope is flat between
    consecutive true positives, so that equals reading it where the recall is exceeded.
    """
    unique_counts, inverse = np.unique(gt_counts, return_inverse=True)
    return np.array([np.searchsorted(np.arange(gt_count + 1) / gt_count, RECALLS, side) for gt_count in unique_counts])[
        inverse
    ]


def _sample_envelope(
    envelope: NDArray[np.float64], true_positives: NDArray[np.int32], required_counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return `envelope` where each row of `true_positives` first reaches `required_counts`, or 0 if it never does."""
    row = np.arange(len(true_positives))[:, None]
    # Offsetting each row above the previous one gives a single sorted array.
    row_offsets = row * 2**32
    match_indices = (
        np.searchsorted((true_positives + row_offsets).ravel(), required_counts + row_offsets)
        - row * true_positives.shape[1]
    )
    return np.where(
        match_indices < true_positives.shape[1], envelope[row, match_indices.clip(max=true_positives.shape[1] - 1)], 0
    )
