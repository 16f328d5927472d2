"""Errors by type, and the AP that each type costs.

Follows "TIDE: A General Toolbox for Identifying Object Detection Errors" (https://arxiv.org/abs/2008.08115), on the
matches of any protocol at its first IoU threshold. Unlike in TIDE, a class without ground truth is never averaged.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from repro.scoring.average_precision import compute_unweighted_ap
from repro.scoring.detections import UNSCORED
from repro.scoring.matching import Matches, rank_by_class
from repro.scoring.overlaps import generate_overlapping_pairs
from repro.scoring.scores import ProtocolScores

BACKGROUND_IOU = 0.1
NO_ERROR = -1


class ErrorType(IntEnum):
    """`missed` is a ground-truth box, and the others are false positives. The names are keys of the output."""

    classification = 0
    localization = 1
    both = 2
    duplicate = 3
    background = 4
    missed = 5


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of one `Matches`."""

    types: NDArray[np.int64]  # (D,), an `ErrorType` or `NO_ERROR`
    gt_indices: NDArray[np.int64]  # (D,), the ground-truth box that explains each detection's type, or -1
    ious: NDArray[np.float64]  # (D,), with that box, or 0
    is_correctable: NDArray[np.bool_]  # (D,), whether correcting the class or the box gives a true positive
    is_missed: NDArray[np.bool_]  # (G,), unmatched, and the target of no classification or localization error


def classify_errors(matches: Matches) -> Errors:
    """Assign an `ErrorType` to each false positive and to each missed ground-truth box.

    As in TIDE, a detection that a crowd region excuses is correctable like any other, but it is not an error.
    """
    threshold = float(matches.thresholds[0])
    is_unmatched = ~matches.true_positives[0] & (matches.detections.labels != UNSCORED)
    (same_ious, other_ious), (same_indices, other_indices) = _find_best_overlaps(matches, is_unmatched)
    conditions = {  # the first that holds applies
        NO_ERROR: ~is_unmatched,
        ErrorType.localization: (same_ious >= BACKGROUND_IOU) & (same_ious <= threshold),
        ErrorType.classification: other_ious >= threshold,
        ErrorType.duplicate: same_ious >= threshold,
        ErrorType.background: other_ious <= BACKGROUND_IOU,
    }
    types = np.select(list(conditions.values()), list(conditions), ErrorType.both)
    is_same_class = np.isin(types, (ErrorType.localization, ErrorType.duplicate))
    gt_indices = np.where(is_same_class, same_indices, other_indices)

    # Only the highest-scoring error at an unmatched box can become its true positive; detections are in that order.
    is_missed = matches.matched_detections < 0
    rows = np.flatnonzero(np.isin(types, (ErrorType.classification, ErrorType.localization)))
    rows = rows[is_missed[gt_indices[rows]]]
    targets, first_indices = np.unique(gt_indices[rows], return_index=True)
    is_correctable = np.zeros(len(types), bool)
    is_correctable[rows[first_indices]], is_missed[targets] = True, False
    return Errors(types, gt_indices, np.where(is_same_class, same_ious, other_ious), is_correctable, is_missed)


def compute_ap_costs(scorer: ProtocolScores, errors: Errors, error_type: ErrorType) -> tuple[float, dict[int, float]]:
    """Return the AP points gained at the first IoU threshold by correcting the errors of one type and no others.

    A correctable error becomes a true positive, any other false positive is deleted, and a missed box is removed from
    the ground truth. A class of which no box remains is left out of the mean, and its own AP counts as 100.

    Returns:
        The gain in the protocol's mean AP, and in the AP of each class with ground truth, by label.
    """
    matches, is_selected = scorer.matches, errors.types == error_type
    is_corrected = is_selected & errors.is_correctable
    true_positives = matches.true_positives[0] | is_corrected
    is_counted = is_corrected | ~(is_selected | matches.is_ignored())
    gt_labels, ranking = matches.ground_truth.labels, matches.ranking
    if error_type == ErrorType.classification:
        labels = matches.detections.labels.copy()
        labels[is_corrected] = gt_labels[errors.gt_indices[is_corrected]]
        ranking = rank_by_class(labels, matches.scores, np.array(list(ranking)))
    if error_type == ErrorType.missed:
        gt_labels = gt_labels[~errors.is_missed]
    gt_counts = np.bincount(gt_labels, minlength=len(scorer.class_names))[list(ranking)]

    corrected_ap = np.full(len(ranking), 100.0)
    for index, (rows, gt_count) in enumerate(zip(ranking.values(), gt_counts, strict=True)):
        if gt_count:
            ranked = true_positives[rows[is_counted[rows]]]
            corrected_ap[index] = 100 * compute_unweighted_ap(ranked, gt_count, scorer.protocol.integration)
    weights = scorer.compute_class_weights(np.ones((1, len(scorer.split.samples)), np.int32))[0] * (gt_counts > 0)
    mean_ap = float(np.average(corrected_ap, weights=weights)) if weights.any() else 100.0
    metric = scorer.protocol.first_metric
    class_gains = (corrected_ap - [scores[metric] for scores in scorer.per_class.values()]).clip(0)
    return max(mean_ap - scorer.scores[metric], 0.0), dict(zip(ranking, class_gains.tolist(), strict=True))


def _find_best_overlaps(matches: Matches, mask: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Find the highest-IoU box of its own class (row 0) and of another class (row 1) for each detection in `mask`.

    Returns:
        IoUs and ground-truth indices, each (2, D). They are 0 and -1 where no IoU reaches `BACKGROUND_IOU`.
    """
    ious, gt_indices = np.zeros((2, len(mask))), np.full((2, len(mask)), -1)
    rows, ground_truth = np.flatnonzero(mask), matches.ground_truth
    predicted, min_iou = matches.detections[rows], np.float64(BACKGROUND_IOU)
    for batch in generate_overlapping_pairs(predicted.merge_classes(), ground_truth.merge_classes(), min_iou):
        pairs = batch.sort_by_iou(prefer_first_on_tie=True)
        is_same_class = predicted.labels[pairs.detection_indices] == ground_truth.labels[pairs.gt_indices]
        for index, group in enumerate((pairs[is_same_class], pairs[~is_same_class])):
            best = group.keep_first_per_detection()
            ious[index, rows[best.detection_indices]] = best.ious
            gt_indices[index, rows[best.detection_indices]] = best.gt_indices
    return ious, gt_indices
