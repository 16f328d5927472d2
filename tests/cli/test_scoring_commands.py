import json
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from repro.bench.score import simulate_detections
from repro.cli import app
from repro.data import generate_scenes, open_split
from repro.errors import ReproError
from repro.scoring import Analysis, read_detections, score, write_visdrone


@pytest.fixture(scope="module")
def root_directory(tmp_path_factory):
    root_directory = tmp_path_factory.mktemp("score")
    generate_scenes(root_directory / "data")
    detections = simulate_detections(open_split(root_directory / "data", "val"), 80)
    write_visdrone(root_directory / "strong", detections)
    write_visdrone(root_directory / "weak", {name: rows[::3] for name, rows in detections.items()})
    write_visdrone(
        root_directory / "videos", simulate_detections(open_split(root_directory / "data", "test", "uavdt"), 40)
    )
    return root_directory


def run_command(root_directory, detections, *options):
    arguments = ["score", root_directory / detections, "--data", root_directory / "data", *options]
    output = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    return json.loads(output) if "--json" in options else output


@pytest.mark.parametrize(("protocol", "cap"), [("visdrone", 500), ("coco", 500), ("ultralytics", None)])
def test_scores_come_with_their_conditions(root_directory, protocol, cap):
    result = run_command(root_directory, "strong", "--protocol", protocol, "--json")
    val = open_split(root_directory / "data", "val")
    expected = score(val, simulate_detections(val, 80), protocol)
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=0.05)
    assert [result[key] for key in ("split", "protocol", "cap", "effective_cap")] == ["val", protocol, cap, 80]
    assert list(result["per_class"]) == list(val.classes)
    assert result["intervals"]["ap"][0] < result["ap"] < result["intervals"]["ap"][1]


def test_a_comparison_is_paired(root_directory):
    result = run_command(
        root_directory, "strong", "--baseline", root_directory / "weak", "--task", "pedestrian", "--json"
    )
    assert result["baseline"]["ap50"] == run_command(root_directory, "weak", "--task", "pedestrian", "--json")["ap50"]
    assert 0 < result["gain_intervals"]["ap50"][0] < result["gain"]["ap50"] < result["gain_intervals"]["ap50"][1]
    assert run_command(root_directory, "strong", "--baseline", root_directory / "strong", "--json")["gain_intervals"][
        "ap"
    ] == [0, 0]


def test_the_text_has_every_table(root_directory):
    text = run_command(root_directory, "strong", "--baseline", root_directory / "weak", "--breakdown")
    assert text.startswith("visdrone val, task all, visdrone protocol: 12 images in 4 scenes")
    for header in (
        "paired 95 % interval",
        "awning-tricycle",
        "level (printed rule)",
        "most occluded",
        "medium",
        "ap50 cost",
        "predicted as",
    ):
        assert header in text


def test_the_uavdt_protocol_picks_uavdt_and_skips_unlabelled_frames(root_directory, caplog):
    (root_directory / "videos/M0203_img000099.txt").write_text("1,2,3,4,0.9,1\n")
    result = run_command(root_directory, "videos", "--protocol", "uavdt", "--json")
    assert (result["dataset"], result["split"], result["images"]) == ("uavdt", "test", 12)
    assert 0 < result["ap70"] < 100
    assert "M0203_img000099" in caplog.text


def test_missing_results_end_in_one_message_unless_skipped(root_directory):
    next(shutil.copytree(root_directory / "strong", root_directory / "part").iterdir()).unlink()
    program = "import sys, atexit, repro.cli; atexit.register(lambda: print('torch' in sys.modules)); repro.cli.main()"
    command = [sys.executable, "-c", program, "score", root_directory / "part", "--data", root_directory / "data"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "False\n", 1)
    assert "no results for 1 of the 12 images" in process.stderr
    assert run_command(root_directory, "part", "--missing", "skip", "--json")["images"] == 11


def test_the_uavdt_protocol_is_rejected_on_visdrone(root_directory):
    with pytest.raises(ReproError, match=r"protocol 'uavdt' .* but the ground truth is a visdrone dataset"):
        run_command(root_directory, "strong", "--dataset", "visdrone", "--protocol", "uavdt")


def test_results_cut_by_confidence_are_reported_with_the_score(root_directory):
    shutil.copytree(root_directory / "strong", root_directory / "cut/labels")
    (root_directory / "cut/settings.json").write_text('{"conf": 0.25}')
    (warning,) = run_command(root_directory, "cut", "--json")["warnings"]
    assert "was cut at conf=0.25" in warning
    assert run_command(root_directory, "cut").strip().endswith(warning)


def test_the_analysis_is_in_the_json_and_in_the_report(root_directory, tmp_path):
    path = tmp_path / "report.html"
    result = run_command(root_directory, "strong", "--conf", "0.5", "--report", path, "--json")
    val = open_split(root_directory / "data", "val")
    analysis = Analysis(val, read_detections(root_directory / "strong", val), confidence=0.5)
    assert result["sizes"]["small"] == pytest.approx(analysis.sizes["small"], abs=1e-4)
    assert result["errors"]["duplicate"]["count"] == analysis.errors["duplicate"]["count"] > 0
    assert result["confusion"]["matrix"] == analysis.confusion_matrix.tolist()
    assert result["pr_curves"]["car"] == pytest.approx(analysis.pr_curves["car"], abs=1e-4)
    assert result["report"] == str(path)
    assert "<h1>Detection report: strong</h1>" in path.read_text(encoding="utf-8")
