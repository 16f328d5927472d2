import json
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import repro
from repro.api.metrics import compute_metrics
from repro.bench.score import simulate_detections
from repro.cli import app
from repro.data import open_split
from repro.errors import ReproError
from repro.scoring import Analysis


@pytest.mark.parametrize("protocol", ["ultralytics", "visdrone"])
def test_the_analysis_uses_the_detections_of_the_reported_scores(scenes, protocol):
    split = open_split(scenes, "val", "visdrone")
    detections = simulate_detections(split, 80)
    metrics = compute_metrics(split, detections, 10, protocol)
    expected = metrics.scores["protocols"][protocol]["ap50"]
    assert metrics.analysis.scorer.scores["ap50"] == pytest.approx(expected, abs=1e-3)
    assert metrics.analysis.sizes == Analysis(split, detections, "coco").sizes
    assert np.array_equal(metrics.confusion_matrix.matrix, metrics.analysis.confusion_matrix)


def test_val_writes_plots_and_a_report_to_a_new_directory(scenes, workspace):
    (workspace / "runs/detect/val").mkdir(parents=True)
    arguments = ["val", "kestrel", "imgsz=64", "plots=true", "--data", str(scenes), "--json"]
    result = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    directory = workspace / "runs/detect/val-2"
    assert (result["plots"], result["report"]) == (str(directory), str(directory / "report.html"))
    assert "Errors by type" in (directory / "report.html").read_text(encoding="utf-8")
    for name in ("BoxPR_curve", "BoxF1_curve", "confusion_matrix", "confusion_matrix_normalized"):
        assert "pedestrian" in "".join(ElementTree.parse(directory / f"{name}.svg").getroot().itertext())
    assert (list(result["sizes"]), len(result["errors"])) == (["small", "medium", "large"], 6)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"report": "report.pdf"}, r"\.html file"), ({"protocol": "voc"}, "unknown protocol")]
)
def test_invalid_analysis_settings_are_rejected_before_inference(scenes, monkeypatch, arguments, message):
    monkeypatch.setattr("repro.api.model.detect", None)
    with pytest.raises(ReproError, match=message):
        repro.load("kestrel-visdrone").val(scenes, **arguments)
