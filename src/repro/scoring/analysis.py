"""The analysis of one detector's output: AP by size, errors by type, PR curves and a confusion matrix."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from repro.data import Split
from repro.errors import ReproError
from repro.scoring.average_precision import compute_pr_curves
from repro.scoring.confusion import compute_confusion_matrix
from repro.scoring.detections import Detections
from repro.scoring.error_analysis import CONFIDENCE
from repro.scoring.error_types import NO_ERROR, Errors, ErrorType, classify_errors, compute_ap_costs
from repro.scoring.html_report import write_html_report
from repro.scoring.plots import save_plots
from repro.scoring.protocols import list_protocols
from repro.scoring.scores import ProtocolScores
from repro.scoring.size_ranges import SizeScores, score_by_size
from repro.scoring.summary import summarize_scores

if TYPE_CHECKING:
    import pandas as pd


class Analysis:
    """Where a detector loses AP under one protocol. Scores are in percent, and each part is computed on first use.

    Args:
        split: The ground truth.
        detections: The detections of every image of `split`, by sample name.
        protocol: A key of `PROTOCOLS`. None selects the dataset's own, or `coco` where it has none.
        confidence: The confidence threshold of the confusion matrix and of the errors' `confident_count`.
        size_detections: The detections for `sizes`, if the `coco` protocol's cap admits more than `detections` has.
    """

    def __init__(
        self,
        split: Split,
        detections: Mapping[str, Detections],
        protocol: str | None = None,
        confidence: float = CONFIDENCE,
        *,
        size_detections: Mapping[str, Detections] | None = None,
    ) -> None:
        if not 0 <= confidence <= 1:
            raise ReproError(f"confidence is {confidence}; expected a value from 0 to 1")
        self.scorer = ProtocolScores(split, detections, protocol or list_protocols(split)[-1])
        self.detections, self.confidence = detections, confidence
        self._size_detections = size_detections or detections

    def __repr__(self) -> str:
        return f"<Analysis of {self.scorer.split.dataset} {self.scorer.split.name}, {self.scorer.protocol_name}>"

    @cached_property
    def sizes(self) -> dict[str, SizeScores]:
        """`boxes`, `ap`, `ap50`, `ap75` and `ar` of small, medium and large objects, always by the `coco` protocol."""
        if self.scorer.protocol_name == "coco" and self._size_detections is self.detections:
            return score_by_size(self.scorer)
        return score_by_size(ProtocolScores(self.scorer.split, self._size_detections, "coco"))

    @cached_property
    def errors(self) -> dict[str, dict[str, Any]]:
        """For each `ErrorType` by name: its `count`, its `confident_count`, its `ap_cost` and that cost `per_class`.

        `confident_count` counts the detections that score above `confidence`, and is None for missed boxes.
        """
        types, names, result = self._counted_types, self.scorer.class_names, {}
        confident_types = types[self.scorer.matches.scores > self.confidence]
        for error_type in ErrorType:
            cost, class_costs = compute_ap_costs(self.scorer, self._errors, error_type)
            is_missed = error_type == ErrorType.missed
            result[error_type.name] = {
                "count": int(np.sum(self._errors.is_missed if is_missed else types == error_type)),
                "confident_count": None if is_missed else int(np.sum(confident_types == error_type)),
                "ap_cost": cost,
                "per_class": {names[label]: class_cost for label, class_cost in class_costs.items()},
            }
        return result

    @cached_property
    def pr_curves(self) -> dict[str, NDArray[np.float64]]:
        """The precision of each class with ground truth at recall 0, 1, ..., 100 %, at the first IoU threshold."""
        matches, curves = self.scorer.matches, {}
        gt_counts, is_counted = np.bincount(matches.ground_truth.labels), ~matches.is_ignored()
        for label, rows in matches.ranking.items():
            true_positives = matches.true_positives[0, rows[is_counted[rows]]]
            curves[self.scorer.class_names[label]] = 100 * compute_pr_curves([true_positives], gt_counts[label])[0]
        return curves

    @cached_property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Counts indexed by [predicted, true] label, as in Ultralytics. The last row and column are the background."""
        return compute_confusion_matrix(self.scorer.matches, len(self.scorer.class_names), self.confidence)

    def list_errors(self) -> pd.DataFrame:
        """Return a row for each false positive, by descending score, and then for each missed ground-truth box.

        The columns are `image`, `type`, `class`, `score`, `left`, `top`, `right`, `bottom`, and the `true_class` and
        `iou` of the ground-truth box that explains the type. A column that does not apply to a type is NaN.
        """
        import pandas as pd

        matches, errors = self.scorer.matches, self._errors
        rows = np.flatnonzero(self._counted_types != NO_ERROR)
        rows = rows[np.argsort(-matches.scores[rows], kind="stable")]
        false_positives, missed = matches.detections[rows], matches.ground_truth[errors.is_missed]
        padding, target_indices = np.full(len(missed), -1), errors.gt_indices[rows]
        target_labels = np.append(matches.ground_truth.labels, -1)[target_indices]
        corners = np.concatenate([false_positives.corners, missed.corners])

        def decode(names: Any, *codes: NDArray[np.int64]) -> pd.Categorical:
            return pd.Categorical.from_codes(np.concatenate(codes), list(names))

        return pd.DataFrame(
            {
                "image": decode(
                    (sample.name for sample in self.scorer.split.samples), false_positives.images, missed.images
                ),
                "type": decode(ErrorType.__members__, errors.types[rows], np.full(len(missed), ErrorType.missed)),
                "class": decode(self.scorer.class_names, false_positives.labels, padding),
                "score": np.append(matches.scores[rows], padding * np.nan),
                **dict(zip(("left", "top", "right", "bottom"), corners.T, strict=True)),
                "true_class": decode(self.scorer.class_names, target_labels, missed.labels),
                "iou": np.append(np.where(target_indices < 0, np.nan, errors.ious[rows]), padding * np.nan),
            }
        )

    def summarize(
        self, baseline: Mapping[str, Detections] | None = None, intervals: bool = True, breakdown: bool = True
    ) -> dict[str, Any]:
        """Return the JSON-serializable result of `repro score`.

        Args:
            baseline: Another model's detections, to compare the scores with.
            intervals: Whether to compute bootstrap intervals.
            breakdown: Whether to include `errors`, `pr_curves` and `confusion`.
        """
        result = summarize_scores(self.scorer, baseline, intervals) | {"sizes": self.sizes}
        if breakdown:
            result["errors"] = self.errors
            result["pr_curves"] = {name: curve.tolist() for name, curve in self.pr_curves.items()}
            result["confusion"] = {
                "classes": list(self.scorer.class_names),
                "confidence": self.confidence,
                "matrix": self.confusion_matrix.tolist(),
            }
        return result

    def save_plots(self, output_directory: str | Path) -> list[Path]:
        """Write the PR curves, the F1 curves and the confusion matrix as Ultralytics' SVG files; return their paths."""
        return save_plots(self, Path(output_directory).expanduser())

    def write_report(self, path: str | Path, title: str = "", summary: Mapping[str, Any] | None = None) -> Path:
        """Write one self-contained HTML file, and return its path.

        Args:
            path: It must end in .html.
            title: The name of the detector.
            summary: A result of `summarize` with its breakdown. None uses that method's defaults.
        """
        return write_html_report(path, self, title, summary or self.summarize())

    @cached_property
    def _errors(self) -> Errors:
        return classify_errors(self.scorer.matches)

    @cached_property
    def _counted_types(self) -> NDArray[np.int64]:
        return np.where(self.scorer.matches.is_ignored(), NO_ERROR, self._errors.types)
