"""A set of detections under one protocol: its scores, overall, by class and over resampled scenes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from repro.data import Split
from repro.errors import ReproError
from repro.scoring.average_precision import ClassMatches, compute_average_precision
from repro.scoring.bootstrap import draw_resamples
from repro.scoring.detections import Detections, validate_detections
from repro.scoring.protocols import get_protocol


class ProtocolScores:
    """Detections matched once under a protocol. All scores are in percent."""

    def __init__(self, split: Split, detections: Mapping[str, Detections], protocol: str) -> None:
        self.split, self.protocol_name, self.protocol = split, protocol, get_protocol(protocol, split)
        if not split.box_count:
            raise ReproError(f"{split.dataset} {split.name} has no true boxes to score against")
        self.matches, metrics = self.protocol.match_detections(split, validate_detections(split, detections))
        if not len(self.matches.ground_truth):
            raise ReproError(f"every true box of {split.dataset} {split.name} is in an ignored region")
        self._class_matches = [ClassMatches.select(self.matches, label) for label in self.matches.ranking]
        by_class, overall = self._compute_ap(np.ones((1, len(split.samples)), np.int32))
        self.class_names = (self.protocol.pooled_class,) if self.protocol.pooled_class else split.classes
        self.ap_fractions = by_class[0]  # (classes with ground truth, IoU thresholds), from 0 to 1
        self.scores = self.name_metrics(overall[0]) | metrics
        self.per_class = {
            self.class_names[label]: self.name_metrics(ap)
            for label, ap in zip(self.matches.ranking, by_class[0], strict=True)
        }

    @property
    def effective_cap(self) -> int:
        """The most detections that counted in one image, after the detector's cap and the protocol's."""
        return int(np.bincount(self.matches.detections.images, minlength=1).max())

    def replicates(self) -> dict[str, list[float]]:
        """Return each AP metric on the bootstrap resamples of the split."""
        rows = [self.name_metrics(ap) for ap in self._compute_ap(draw_resamples(self.split))[1]]
        return {key: [row[key] for row in rows] for key in rows[0]}

    def compute_class_weights(self, weights: NDArray[np.int32]) -> NDArray[np.int64]:
        """Return the weight in the mean AP of each class with ground truth, (replicates, classes).

        Args:
            weights: How often each image counts, (replicates, images).
        """
        image_counts = np.stack([weights[:, np.unique(each.gt_images)].sum(axis=1) for each in self._class_matches], 1)
        return image_counts if self.protocol.weight_by_image_count else image_counts.clip(max=1)

    def _compute_ap(self, weights: NDArray[np.int32]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return AP as (replicates, classes, thresholds), and its mean over the classes that have ground truth."""
        integration, class_weights = self.protocol.integration, self.compute_class_weights(weights)
        ap = np.stack([compute_average_precision(each, weights, integration) for each in self._class_matches], axis=1)
        return ap, (ap * class_weights[..., None]).sum(axis=1) / class_weights.sum(axis=1, keepdims=True).clip(1)

    def name_metrics(self, ap: NDArray[np.float64]) -> dict[str, float]:
        """Convert AP at each IoU threshold, as fractions, to the protocol's named metrics in percent."""
        return {"ap": float(100 * ap.mean())} | {
            key: float(100 * ap[index]) for key, index in self.protocol.threshold_indices.items()
        }


def score(split: Split, detections: Mapping[str, Detections], protocol: str) -> dict[str, float]:
    """Score detections as the reference implementation of a protocol does.

    Args:
        split: The ground truth.
        detections: The detections of every image of `split`, by sample name.
        protocol: A key of `PROTOCOLS`.

    Returns:
        The metrics that the reference implementation prints, in percent.
    """
    scores = ProtocolScores(split, detections, protocol).scores
    return {key: value for key, value in scores.items() if key not in ("f1", "confidence")}
