"""Validation scores, in the object that Ultralytics' `val` returns."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ultralytics.utils.metrics import DetMetrics

from repro.api.settings import ValSettings
from repro.data import Split
from repro.scoring import PROTOCOLS, Analysis, Detections, ProtocolScores, evaluate, list_protocols
from repro.scoring.html_report import parse_report_path
from repro.scoring.plots import build_ultralytics_confusion_matrix
from repro.scoring.protocols import get_protocol
from repro.utils.files import create_unique_path

REPORT_FILENAME = "report.html"


class Metrics(DetMetrics):
    """Ultralytics' `DetMetrics`, whose `box.map50` and similar are fractions, with further results in percent."""

    scores: dict[str, Any]  # every protocol that applies, as `evaluate` returns them
    analysis: Analysis
    save_dir: Path | None = None  # the directory of the plots, if any were written
    report_path: Path | None = None

    @cached_property
    def confusion_matrix(self) -> Any:
        """`analysis.confusion_matrix` as Ultralytics' `ConfusionMatrix`."""
        return build_ultralytics_confusion_matrix(self.analysis)


def get_protocol_caps(split: Split) -> dict[str, int]:
    """Return the maximum detections per image of each applicable protocol that defines one."""
    return {name: cap for name in list_protocols(split) if (cap := PROTOCOLS[name].cap)}


def compute_metrics(
    split: Split, detections: Mapping[str, Detections], max_det: int, protocol: str = "ultralytics"
) -> Metrics:
    """Score `detections`, which are sorted by descending score.

    Args:
        split: The ground truth.
        detections: By sample name.
        max_det: The detections per image that count under a protocol without a cap of its own.
        protocol: The protocol of `Metrics.analysis`.
    """
    truncated = {name: image_detections[:max_det] for name, image_detections in detections.items()}
    metrics = Metrics(dict(enumerate(split.classes)))
    analyzed = detections if get_protocol(protocol, split).cap else truncated
    metrics.analysis = Analysis(split, analyzed, protocol, size_detections=detections)
    scorer = metrics.analysis.scorer if protocol == "ultralytics" else ProtocolScores(split, truncated, "ultralytics")
    matches = scorer.matches
    metrics.stats = {
        "tp": [matches.true_positives.T],
        "conf": [matches.scores],
        "pred_cls": [matches.detections.labels],
        "target_cls": [matches.ground_truth.labels],
        "target_img": [np.unique(sample.labels) for sample in split.samples],
    }
    metrics.process()
    metrics.box.all_ap = scorer.ap_fractions  # the protocol's trapezoids, which Ultralytics has replaced by a mean
    metrics.scores = evaluate(split, truncated)
    if any(len(image_detections) > max_det for image_detections in detections.values()):
        full_scores = evaluate(split, detections)
        for section in ("protocols", "effective_caps", "bootstrap"):
            metrics.scores[section] |= {name: full_scores[section][name] for name in get_protocol_caps(split)}
    return metrics


def validate_analysis_settings(settings: ValSettings, split: Split) -> None:
    """Raise `ReproError` for an invalid `protocol` or `report`, so that `val` fails before inference."""
    get_protocol(settings.protocol, split)
    if settings.report:
        parse_report_path(settings.report)


def save_analysis(metrics: Metrics, settings: ValSettings, title: str) -> None:
    """Write the plots and the report that `settings` request, and store their paths in `metrics`."""
    report_path: str | Path | None = settings.report
    if settings.plots:
        directory = Path(settings.save_dir or Path(settings.project, settings.name)).expanduser().absolute()
        overwrite = settings.exist_ok or settings.save_dir
        metrics.save_dir = directory if overwrite else create_unique_path(directory, directory=True)
        metrics.analysis.save_plots(metrics.save_dir)
        report_path = report_path or metrics.save_dir / REPORT_FILENAME
    if report_path:
        metrics.report_path = metrics.analysis.write_report(report_path, title)
