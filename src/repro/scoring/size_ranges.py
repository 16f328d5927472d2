"""AP and recall for small, medium and large objects, as pycocotools computes them."""

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample
from repro.data.parsing.box_formats import compute_box_sizes
from repro.scoring.average_precision import compute_pr_curves
from repro.scoring.ignored_regions import compute_crowd_fractions
from repro.scoring.matching import Matches, compute_threshold_bits, match_pairs, merge_pair_bits, unpack_threshold_bits
from repro.scoring.scores import ProtocolScores

AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}  # px², both ends included

SizeScores = dict[str, float | None]


def score_by_size(coco: ProtocolScores) -> dict[str, SizeScores]:
    """Return `boxes`, `ap`, `ap50`, `ap75` and `ar` for each of `AREA_RANGES`; the scores are None without boxes.

    Args:
        coco: The detections under the `coco` protocol.
    """
    matches, samples = coco.matches, coco.split.samples
    gt_areas, detection_areas = _compute_gt_areas(samples, matches), _compute_areas(matches.detections.corners)
    crowd_fractions = compute_crowd_fractions(samples, matches.detections)
    result = {}
    for name, (low, high) in AREA_RANGES.items():
        is_gt_in_range = (low <= gt_areas) & (gt_areas <= high)
        is_detection_in_range = (low <= detection_areas) & (detection_areas <= high)
        match_bits, counted_bits = _match_in_range(matches, is_gt_in_range, is_detection_in_range, crowd_fractions)
        gt_counts, ap, recall = np.bincount(matches.ground_truth.labels[is_gt_in_range]), [], []
        for label in np.flatnonzero(gt_counts).tolist():
            rows = matches.ranking[label].compress(counted_bits[matches.ranking[label]] > 0)
            true_positives = unpack_threshold_bits(match_bits[rows], len(matches.thresholds))
            is_counted = unpack_threshold_bits(counted_bits[rows], len(matches.thresholds))
            counted = [matched[mask] for matched, mask in zip(true_positives, is_counted, strict=True)]
            ap.append(compute_pr_curves(counted, gt_counts[label]).mean(axis=1))
            recall.append(np.count_nonzero(true_positives) / len(matches.thresholds) / gt_counts[label])
        scores: SizeScores = dict.fromkeys(("ap", *coco.protocol.threshold_indices, "ar"))
        if ap:
            scores |= coco.name_metrics(np.mean(ap, axis=0)) | {"ar": float(100 * np.mean(recall))}
        result[name] = {"boxes": int(gt_counts.sum()), **scores}
    return result


def _match_in_range(
    matches: Matches,
    is_gt_in_range: NDArray[np.bool_],
    is_detection_in_range: NDArray[np.bool_],
    crowd_fractions: NDArray[np.float64],
) -> tuple[NDArray[np.uint16], NDArray[np.uint16]]:
    """Match again for one area range, and return where each detection is a true positive and where it is not ignored.

    A detection prefers any box in the range to those outside it and to crowds. It is ignored if it matches one of the
    latter, or if it matches nothing and is outside the range itself. Both results are like `Matches.match_bits`.
    """
    pairs, count = matches.candidates, len(matches.detections)
    is_preferred = is_gt_in_range[pairs.gt_indices]
    # A detection outside the range is ignored anyway, so a box that only such detections can match needs no matching,
    # unless one of them has a second candidate.
    is_relevant = is_detection_in_range | (np.bincount(pairs.detection_indices, minlength=count) > 1)
    is_gt_relevant = np.zeros(len(is_gt_in_range), bool)
    is_gt_relevant[pairs.gt_indices[is_relevant[pairs.detection_indices]]] = True
    is_fallback = (is_gt_relevant & ~is_gt_in_range)[pairs.gt_indices]
    is_fallback &= pairs.ious > crowd_fractions[pairs.detection_indices]
    pairs = pairs[np.concatenate([np.flatnonzero(is_preferred), np.flatnonzero(is_fallback)])]
    match_bits, preferred_count = match_pairs(pairs, matches.thresholds), np.count_nonzero(is_preferred)
    true_positive_bits = merge_pair_bits(pairs.detection_indices[:preferred_count], match_bits[:preferred_count], count)
    matched_bits = merge_pair_bits(pairs.detection_indices, match_bits, count)
    if crowd_fractions.any():
        matched_bits |= compute_threshold_bits(crowd_fractions, matches.thresholds)
    return true_positive_bits, true_positive_bits | ~matched_bits * is_detection_in_range


def _compute_gt_areas(samples: tuple[Sample, ...], matches: Matches) -> NDArray[np.float64]:
    """Return each object's `area` from a COCO file, and otherwise the area of its box."""
    stated = np.concatenate([np.zeros(len(each.boxes)) if each.areas is None else each.areas for each in samples])
    return np.where(stated > 0, stated, _compute_areas(matches.ground_truth.corners))


def _compute_areas(corners: NDArray[np.floating]) -> NDArray[np.float64]:
    """Multiply the widths and heights as a file stated them, so that a 32 x 32 box has an area of exactly 1024."""
    widths, heights = compute_box_sizes(corners.astype(np.float64, copy=False)).T
    return widths * heights
