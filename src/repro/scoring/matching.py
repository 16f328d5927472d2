"""Greedy matching of detections to ground-truth boxes, for a whole split and all IoU thresholds at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample
from repro.scoring.detections import Detections
from repro.scoring.overlaps import Boxes, Pairs, find_overlapping_pairs

_LOW_32_BITS = 2**32 - 1  # of a sort key that has an index in them


@dataclass(frozen=True, eq=False)
class Matches:
    """Detections are in the order of their images and, within one, of descending score."""

    ground_truth: Boxes
    detections: Boxes
    scores: NDArray[np.floating]  # (D,)
    thresholds: NDArray[np.floating]  # (T,), ascending IoU thresholds
    candidates: Pairs  # the pairs that reach the first threshold, in the order in which they are tried
    match_bits: NDArray[np.uint16]  # (D,), with bit t set for a true positive at `thresholds[t]`
    matched_detections: NDArray[np.int64]  # (G,), each ground-truth box's detection at the first threshold, or -1
    ignored: NDArray[np.bool_] | None = None  # (T, D), neither a true nor a false positive

    @cached_property
    def true_positives(self) -> NDArray[np.bool_]:
        """(T, D), for each IoU threshold."""
        return unpack_threshold_bits(self.match_bits, len(self.thresholds))

    @cached_property
    def ranking(self) -> dict[int, NDArray[np.int64]]:
        """For each class with ground truth, in ascending order, its detections' indices by descending score."""
        return rank_by_class(self.detections.labels, self.scores, np.unique(self.ground_truth.labels))

    def is_recalled(self, confidence: float) -> NDArray[np.bool_]:
        """Return which ground-truth boxes are matched at the first IoU threshold with a score >= `confidence`."""
        return np.append(self.scores >= confidence, False)[self.matched_detections]

    def is_ignored(self) -> NDArray[np.bool_]:
        """Return which detections are neither a true nor a false positive at the first IoU threshold."""
        return np.zeros(len(self.scores), bool) if self.ignored is None else self.ignored[0]


def match_detections(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    thresholds: NDArray[np.floating],
    prefer_first_on_tie: bool = False,
    best_iou_only: bool = False,
) -> Matches:
    """By descending score, match each detection to the unmatched box of its image and class with the highest IoU.

    Args:
        samples: The ground truth of each image.
        detections: The detections of each image, in the same order.
        thresholds: Up to 16 ascending IoU thresholds. IoU is computed in their dtype.
        prefer_first_on_tie: Of ground-truth boxes with equal IoU, match the first instead of the last.
        best_iou_only: A detection whose highest-IoU box is already matched is a false positive, even if it overlaps
            an unmatched one.
    """
    ranked = [predicted.sort_by_score() for predicted in detections]
    ground_truth, predicted = Boxes.concatenate(samples), Boxes.concatenate(ranked)
    pairs = find_overlapping_pairs(predicted, ground_truth, thresholds[0]).sort_by_iou(prefer_first_on_tie)
    if best_iou_only:
        pairs = pairs.keep_first_per_detection()
    match_bits = match_pairs(pairs, thresholds)
    first_matches = pairs[match_bits & 1 > 0]
    matched_detections = np.full(len(ground_truth), -1)
    matched_detections[first_matches.gt_indices] = first_matches.detection_indices
    scores = np.concatenate([image_detections.scores for image_detections in ranked])
    detection_bits = merge_pair_bits(pairs.detection_indices, match_bits, len(predicted))
    return Matches(ground_truth, predicted, scores, thresholds, pairs, detection_bits, matched_detections)


def match_pairs(pairs: Pairs, thresholds: NDArray[np.floating]) -> NDArray[np.uint16]:
    """Accept each of `pairs` in order, unless its detection or its ground-truth box is already matched.

    Returns:
        (P,), with bit t set if the pair is a match at `thresholds[t]`. One pass therefore serves all thresholds.
    """
    match_bits = compute_threshold_bits(pairs.ious, thresholds)
    # A box whose detections have no other candidate goes, at each threshold, to the first detection that reaches it.
    # The bits of an IoU are contiguous from bit 0, so the bits already taken are a running maximum within each box.
    has_alternative = np.bincount(pairs.detection_indices)[pairs.detection_indices] > 1
    is_contested = np.bincount(pairs.gt_indices, has_alternative)[pairs.gt_indices] > 0
    rows = np.flatnonzero(~is_contested)
    rows = np.sort(pairs.gt_indices[rows] << 32 | rows) & _LOW_32_BITS
    offsets = pairs.gt_indices[rows] << 16
    taken_bits = np.maximum.accumulate(offsets | match_bits[rows])[:-1] - offsets[1:]
    match_bits[rows[1:]] &= ~np.maximum(taken_bits, 0).astype(np.uint16)
    match_bits[is_contested] = _match_sequentially(pairs[is_contested], match_bits[is_contested])
    return match_bits


def compute_threshold_bits(ious: NDArray[np.floating], thresholds: NDArray[np.floating]) -> NDArray[np.uint16]:
    """Return an integer for each of `ious` whose bit t is set if it reaches `thresholds[t]`."""
    bits = np.zeros(len(ious), np.uint16)
    for index, threshold in enumerate(thresholds):
        bits |= (ious >= threshold) * np.uint16(1 << index)
    return bits


def merge_pair_bits(
    detection_indices: NDArray[np.int64], match_bits: NDArray[np.uint16], detection_count: int
) -> NDArray[np.uint16]:
    """Convert the result of `match_pairs` from one entry per pair to one per detection."""
    detection_bits = np.zeros(detection_count, np.uint16)
    np.add.at(detection_bits, detection_indices, match_bits)  # the pairs of one detection have disjoint bits
    return detection_bits


def unpack_threshold_bits(bits: NDArray[np.uint16], threshold_count: int) -> NDArray[np.bool_]:
    """Convert `bits`, (N,), to a mask of shape (`threshold_count`, N)."""
    return bits & (1 << np.arange(threshold_count, dtype=np.uint16))[:, None] > 0


def rank_by_class(
    labels: NDArray[np.int64], scores: NDArray[np.floating], classes: NDArray[np.int64]
) -> dict[int, NDArray[np.int64]]:
    """Return, for each of `classes`, the indices with that label by descending score; ties keep their order."""
    ranking = {}
    for label in classes.tolist():
        rows = np.flatnonzero(labels == label)
        ranking[label] = rows[_argsort_stably(-scores[rows])]
    return ranking


def _argsort_stably(values: NDArray[np.floating]) -> NDArray[np.int64]:
    """Equal to `np.argsort(values, kind="stable")`, with two of NumPy's unstable sorts, which use SIMD instructions."""
    order = np.argsort(values)
    ranks = np.cumsum(np.diff(values[order], prepend=values[order[:1]]) != 0)
    return np.sort(ranks << 32 | order) & _LOW_32_BITS


def _match_sequentially(pairs: Pairs, threshold_bits: NDArray[np.uint16]) -> list[int]:
    detection_bits = [0] * (pairs.detection_indices.max(initial=0) + 1)
    gt_bits = [0] * (pairs.gt_indices.max(initial=0) + 1)
    match_bits = []
    rows = zip(pairs.detection_indices.tolist(), pairs.gt_indices.tolist(), threshold_bits.tolist(), strict=True)
    for detection_index, gt_index, bits in rows:
        if unmatched_bits := bits & ~(detection_bits[detection_index] | gt_bits[gt_index]):
            detection_bits[detection_index] |= unmatched_bits
            gt_bits[gt_index] |= unmatched_bits
        match_bits.append(unmatched_bits)
    return match_bits
