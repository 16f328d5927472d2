"""An analysis as one HTML file, with no script and no external resource."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from repro.errors import ReproError
from repro.scoring.confusion import CONFUSION_IOU
from repro.scoring.detections import UNSCORED
from repro.scoring.error_types import BACKGROUND_IOU
from repro.scoring.plots import render_svg_curves
from repro.scoring.tables import Table, build_tables, describe_conditions
from repro.utils.files import write_atomically

if TYPE_CHECKING:
    from repro.scoring.analysis import Analysis

_MAX_MATRIX_CLASSES = 30  # with more, the report lists only the most frequent confusions
_LISTED_IMAGES = 10


def parse_report_path(path: str | Path) -> Path:
    """Return `path`, or raise unless it names an HTML file, so that a report never replaces an input."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ReproError(f"the report's path must name an .html file, but it is {path}")
    return path


def write_html_report(path: str | Path, analysis: Analysis, title: str, summary: Mapping[str, Any]) -> Path:
    """Render report.html.jinja to `path`. Jinja escapes every value. See `Analysis.write_report` for the arguments."""
    import jinja2

    path, scorer = parse_report_path(path), analysis.scorer
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pr_plot, f1_plot = (base64.b64encode(svg).decode() for svg in render_svg_curves(analysis))
    page = environment.get_template("report.html.jinja").render(
        title=title,
        summary=summary,
        conditions=describe_conditions(summary),
        tables=build_tables(summary) | {"images": _build_image_table(analysis)},
        metric=scorer.protocol.first_metric,
        iou=f"{scorer.matches.thresholds[0]:g}",
        background_iou=BACKGROUND_IOU,
        confusion_iou=CONFUSION_IOU,
        confidence=f"{analysis.confidence:g}",
        has_matrix=len(scorer.class_names) <= _MAX_MATRIX_CLASSES,
        column_totals=analysis.confusion_matrix.sum(axis=0).clip(1).tolist(),
        is_class_weighted=scorer.protocol.weight_by_image_count,
        pr_plot=pr_plot,
        f1_plot=f1_plot,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")  # a file name may hold surrogates
    return path


def _build_image_table(analysis: Analysis) -> Table:
    """List the images with the most false positives and false negatives at `analysis.confidence`."""
    matches, samples = analysis.scorer.matches, analysis.scorer.split.samples
    is_false_positive = ~(matches.true_positives[0] | matches.is_ignored()) & (matches.detections.labels != UNSCORED)
    images_by_column = {
        "boxes": matches.ground_truth.images,
        "false positives": matches.detections.images[is_false_positive & (matches.scores > analysis.confidence)],
        "false negatives": matches.ground_truth.images[~matches.is_recalled(np.nextafter(analysis.confidence, 2))],
    }
    counts = {column: np.bincount(images, minlength=len(samples)) for column, images in images_by_column.items()}
    totals = counts["false positives"] + counts["false negatives"]
    return [
        {"image": samples[index].name} | {column: f"{values[index]:,}" for column, values in counts.items()}
        for index in np.argsort(-totals, kind="stable")[:_LISTED_IMAGES]
        if totals[index]
    ]
