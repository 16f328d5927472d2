"""True positives, false positives and false negatives at one confidence and IoU 0.5, matched as Ultralytics does."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from repro.data import Split, select
from repro.scoring.average_precision import compute_f1
from repro.scoring.detections import UNSCORED, Detections, validate_detections
from repro.scoring.matching import match_detections

CONFIDENCE = 0.25
OCCLUDED_IMAGES = 30


@dataclass(frozen=True, eq=False)
class Outcome:
    """One image's true positives (`hits`), false positives (`false_alarms`) and false negatives (`missed`)."""

    hits: Detections
    false_alarms: Detections
    missed: NDArray[np.bool_]  # (N,), for each of the sample's boxes


def outcomes(split: Split, detections: Mapping[str, Detections], confidence: float = CONFIDENCE) -> dict[str, Outcome]:
    """Return each image's outcome, counting the detections that score `confidence` or more."""
    retained = [
        predicted[(predicted.scores >= confidence) & (predicted.labels != UNSCORED)].sort_by_score()
        for predicted in validate_detections(split, detections)
    ]
    matches = match_detections(split.samples, retained, np.array([0.5], np.float32), prefer_first_on_tie=True)
    hits = np.split(matches.true_positives[0], np.cumsum([len(predicted) for predicted in retained]))
    missed = np.split(matches.matched_detections < 0, np.cumsum([len(sample.boxes) for sample in split.samples]))
    return {
        sample.name: Outcome(predicted[is_matched], predicted[~is_matched], is_missed)
        for sample, predicted, is_matched, is_missed in zip(split.samples, retained, hits, missed, strict=False)
    }


def find_most_occluded(split: Split, count: int = OCCLUDED_IMAGES) -> list[str]:
    """Return the names of the `count` images with the most occluded boxes, in descending order."""
    occluded = {sample.name: np.count_nonzero(sample.occlusion) for sample in split.samples if sample.occlusion.any()}
    return sorted(occluded, key=lambda name: -occluded[name])[:count]


def score_occluded_images(split: Split, detections: Mapping[str, Detections]) -> dict[str, float] | None:
    """SMFF-YOLO's Table 8: pooled precision, recall and F1 on the most occluded images, if any box is occluded."""
    names = find_most_occluded(split)
    if not names:
        return None
    subset = select(split, names)
    results = outcomes(subset, {name: detections[name] for name in names}).values()
    hits, false_alarms = (
        sum(len(outcome.hits) for outcome in results),
        sum(len(outcome.false_alarms) for outcome in results),
    )
    precision, recall = 100 * hits / max(hits + false_alarms, 1), 100 * hits / subset.box_count
    return {"images": len(names), "precision": precision, "recall": recall, "f1": float(compute_f1(precision, recall))}
