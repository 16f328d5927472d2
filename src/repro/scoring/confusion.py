"""The confusion matrix, in Ultralytics' layout and by its matching rule."""

import numpy as np
from numpy.typing import NDArray

from repro.data import limits
from repro.scoring.detections import UNSCORED
from repro.scoring.matching import Matches, match_pairs
from repro.scoring.overlaps import find_overlapping_pairs

CONFUSION_IOU = 0.5
MAX_CONFUSION_CLASSES = 10_000  # the matrix is dense: 800 MB at this limit


def compute_confusion_matrix(matches: Matches, class_count: int, confidence: float) -> NDArray[np.int64]:
    """Match the detections that score above `confidence` at IoU >= `CONFUSION_IOU`, regardless of their class.

    Returns:
        Counts, (`class_count` + 1, `class_count` + 1), indexed by [predicted, true]. The last index is the background.
    """
    limits.require_within("the confusion matrix", class_count, MAX_CONFUSION_CLASSES, "classes")
    is_retained = (matches.scores > confidence) & (matches.detections.labels != UNSCORED)
    predicted, ground_truth = matches.detections[is_retained], matches.ground_truth
    thresholds = np.array([CONFUSION_IOU], np.float32)
    pairs = find_overlapping_pairs(predicted.merge_classes(), ground_truth.merge_classes(), thresholds[0])
    pairs = pairs.sort_by_iou(prefer_first_on_tie=True)
    pairs = pairs[match_pairs(pairs, thresholds) > 0]

    predicted_labels = np.full(len(ground_truth), class_count)
    predicted_labels[pairs.gt_indices] = predicted.labels[pairs.detection_indices]
    is_background = ~matches.is_ignored()[is_retained]
    is_background[pairs.detection_indices] = False
    matrix = np.zeros((class_count + 1, class_count + 1), np.int64)
    np.add.at(matrix, (predicted_labels, ground_truth.labels), 1)
    np.add.at(matrix, (predicted.labels[is_background], class_count), 1)
    return matrix
