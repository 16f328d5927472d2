"""An analysis drawn by Ultralytics' plotting functions. They import PyTorch, so they are imported on use.

Every plot is SVG: for a raster image, those functions would download a font.
"""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from repro.scoring.average_precision import CONFIDENCES, RECALLS, compute_confidence_curves, compute_f1

if TYPE_CHECKING:
    from repro.scoring.analysis import Analysis


def save_plots(analysis: Analysis, output_directory: Path) -> list[Path]:
    """Write four SVG files under the names that Ultralytics' `val` gives them, and return their paths."""
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = list(_save_curves(analysis, output_directory))
    confusion_matrix = build_ultralytics_confusion_matrix(analysis)
    confusion_matrix.names = {index: _format_label(name) for index, name in confusion_matrix.names.items()}
    confusion_matrix.plot((False, True), output_directory, lambda path, _: paths.append(path))
    return paths


def render_svg_curves(analysis: Analysis) -> tuple[bytes, bytes]:
    """Return the PR curves and the F1 curves as SVG documents."""
    with tempfile.TemporaryDirectory() as directory:
        pr_path, f1_path = _save_curves(analysis, Path(directory))
        return pr_path.read_bytes(), f1_path.read_bytes()


def build_ultralytics_confusion_matrix(analysis: Analysis) -> Any:
    """Return `analysis.confusion_matrix` as Ultralytics' `ConfusionMatrix`."""
    from ultralytics.utils.metrics import ConfusionMatrix

    confusion_matrix = ConfusionMatrix(dict(enumerate(analysis.scorer.class_names)))
    confusion_matrix.matrix[:] = analysis.confusion_matrix
    return confusion_matrix


def _save_curves(analysis: Analysis, output_directory: Path) -> tuple[Path, Path]:
    from ultralytics.utils.metrics import plot_mc_curve, plot_pr_curve

    scorer = analysis.scorer
    pr_path, f1_path = output_directory / "BoxPR_curve.svg", output_directory / "BoxF1_curve.svg"
    labels = dict(enumerate(map(_format_label, scorer.per_class)))
    ap = np.array([[scores[scorer.protocol.first_metric]] for scores in scorer.per_class.values()]) / 100
    plot_pr_curve(RECALLS, np.stack(list(analysis.pr_curves.values())) / 100, ap, pr_path, labels)
    plot_mc_curve(CONFIDENCES, compute_f1(*compute_confidence_curves(scorer.matches)), f1_path, labels, ylabel="F1")
    return pr_path, f1_path


def _format_label(name: str) -> str:
    """Return `name` without control characters and surrogates, which XML rejects."""
    return "".join(character if character.isprintable() else " " for character in name)
