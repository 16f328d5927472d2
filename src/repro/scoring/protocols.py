"""The five protocols. Each filters the ground truth and the detections, then calls the shared matcher."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from repro.data import Split
from repro.errors import ReproError
from repro.scoring import ignored_regions
from repro.scoring.average_precision import Integration, compute_f1, find_best_f1_point
from repro.scoring.detections import Detections
from repro.scoring.matching import Matches, match_detections, match_pairs

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MAX_DETECTIONS = 500
_RECALL_CAPS = (1, 10, 100, MAX_DETECTIONS)

Metrics = dict[str, float]


@dataclass(frozen=True)
class Protocol:
    """The rules of one scorer. `match_detections` also returns its metrics other than AP."""

    match_detections: Callable[[Split, list[Detections]], tuple[Matches, Metrics]]
    integration: Integration
    threshold_indices: dict[str, int] = field(default_factory=lambda: {"ap50": 0, "ap75": 5})  # by metric name
    cap: int | None = None
    weight_by_image_count: bool = False  # a class counts as often as there are images that contain it
    pooled_class: str | None = None  # the name under which all classes are pooled
    dataset: str | None = None  # the only dataset that the protocol is defined on

    @property
    def first_metric(self) -> str:
        """The name of the AP at the first IoU threshold."""
        return next(iter(self.threshold_indices))


def _match_visdrone(split: Split, detections: list[Detections]) -> tuple[Matches, Metrics]:
    if split.converted:
        raise ReproError(
            "the visdrone protocol needs the ignored regions, which this converted copy has lost; "
            "use the official directories or zips, or the coco or ultralytics protocol"
        )
    samples, retained = [], []
    for sample, predicted in zip(split.samples, detections, strict=True):
        is_visible = ~ignored_regions.is_half_masked(sample, np.concatenate([sample.boxes, predicted.boxes]))
        samples.append(sample.select_boxes(is_visible[: len(sample.boxes)]))
        # The toolkit caps in the order given, before it sorts.
        retained.append(predicted[np.flatnonzero(is_visible[len(sample.boxes) :])[:MAX_DETECTIONS]])
    matches = match_detections(samples, retained, IOU_THRESHOLDS)
    file_indices = np.concatenate([np.argsort(-predicted.scores, kind="stable") for predicted in retained])
    image_counts = np.bincount(np.concatenate([np.unique(sample.labels) for sample in samples]))
    metrics = {}
    for cap in _RECALL_CAPS:
        pairs = matches.candidates[file_indices[matches.candidates.detection_indices] < cap]
        match_counts = np.bitwise_count(match_pairs(pairs, IOU_THRESHOLDS))
        true_positives = np.bincount(matches.ground_truth.labels[pairs.gt_indices], match_counts, len(image_counts))
        recall = true_positives / len(IOU_THRESHOLDS) / np.bincount(matches.ground_truth.labels).clip(1)
        metrics[f"ar{cap}"] = float(100 * recall @ image_counts / max(image_counts.sum(), 1))
    return matches, metrics


def _match_coco(split: Split, detections: list[Detections]) -> tuple[Matches, Metrics]:
    matches = match_detections(
        split.samples, [_keep_top_per_class(predicted) for predicted in detections], IOU_THRESHOLDS
    )
    crowd_fractions = ignored_regions.compute_crowd_fractions(split.samples, matches.detections)
    if crowd_fractions.any():
        matches = replace(matches, ignored=(crowd_fractions >= IOU_THRESHOLDS[:, None]) & ~matches.true_positives)
    return matches, {}


def _match_ultralytics(split: Split, detections: list[Detections]) -> tuple[Matches, Metrics]:
    matches = match_detections(split.samples, detections, IOU_THRESHOLDS.astype(np.float32), prefer_first_on_tie=True)
    return matches, _compute_best_f1_metrics(matches)


def _match_yolov12(split: Split, detections: list[Detections]) -> tuple[Matches, Metrics]:
    """The validator of https://github.com/sunsmarterjie/yolov12 at d3cbe10, a fork of Ultralytics 8.3.63."""
    matches = match_detections(split.samples, detections, IOU_THRESHOLDS.astype(np.float32), best_iou_only=True)
    return matches, _compute_best_f1_metrics(matches)


def _compute_best_f1_metrics(matches: Matches) -> Metrics:
    confidence, precisions, recalls = find_best_f1_point(matches)
    precision, recall = float(100 * precisions.mean()), float(100 * recalls.mean())
    return {
        "precision": precision,
        "recall": recall,
        "f1": float(compute_f1(precision, recall)),
        "confidence": confidence,
    }


def _match_uavdt(split: Split, detections: list[Detections]) -> tuple[Matches, Metrics]:
    samples = [replace(sample, labels=np.zeros_like(sample.labels)) for sample in split.samples]
    retained = [
        replace(predicted, labels=predicted.labels.clip(max=0))[
            ~ignored_regions.is_strictly_inside(sample, predicted.boxes)
        ]
        for sample, predicted in zip(samples, detections, strict=True)
    ]
    return match_detections(samples, retained, np.array([0.7])), {}


def _keep_top_per_class(predicted: Detections) -> Detections:
    if len(predicted) <= MAX_DETECTIONS:
        return predicted
    ranked = predicted.sort_by_score()
    rows = [np.flatnonzero(ranked.labels == label)[:MAX_DETECTIONS] for label in np.unique(ranked.labels)]
    return ranked[np.concatenate(rows)]


PROTOCOLS = {
    "ultralytics": Protocol(_match_ultralytics, "ultralytics", {"ap50": 0}),
    "yolov12": Protocol(_match_yolov12, "yolov12", {"ap50": 0}),
    "coco": Protocol(_match_coco, "coco", cap=MAX_DETECTIONS),
    "visdrone": Protocol(_match_visdrone, "exact", cap=MAX_DETECTIONS, weight_by_image_count=True, dataset="visdrone"),
    "uavdt": Protocol(_match_uavdt, "exact", {"ap70": 0}, pooled_class="vehicle", dataset="uavdt"),
}


def list_protocols(split: Split) -> list[str]:
    """Return the three general protocols and, last, the dataset's official one if `split` supports it."""
    official = [split.dataset] if split.dataset in PROTOCOLS and not split.converted else []
    return ["ultralytics", "yolov12", "coco", *official]


def get_protocol(name: str, split: Split) -> Protocol:
    """Return the protocol called `name`. Raises `ReproError` if it is unknown or cannot score `split`."""
    if name not in PROTOCOLS:
        raise ReproError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    protocol = PROTOCOLS[name]
    if protocol.dataset not in (None, split.dataset):
        raise ReproError(
            f"protocol {name!r} applies the class and ignored-region rules of the {protocol.dataset} dataset, "
            f"but the ground truth is a {split.dataset} dataset; choose from {', '.join(list_protocols(split))}"
        )
    return protocol
