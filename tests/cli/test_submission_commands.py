import json
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

from repro.bench.score import simulate_detections
from repro.cli import app
from repro.data import open_split
from repro.errors import ReproError
from repro.scoring import read_detections, score, write_submission


@pytest.fixture
def split(scenes):
    return open_split(scenes, "test", "visdrone")


@pytest.fixture
def run_command(scenes, workspace):
    def run(*arguments):
        result = CliRunner().invoke(app, ["submission", *arguments, "--data", str(scenes), "--json"])
        if result.exception:
            raise result.exception
        return json.loads(result.stdout)

    return run


@pytest.fixture
def detections(split, workspace):
    """Simulated detections, which are also in predictions.json in ascending score order. The first image has none."""
    detections = simulate_detections(split, 40)
    detections[split.samples[0].name] = detections[split.samples[0].name][:0]
    entries = [
        {"image_id": name, "category_id": int(label) + 1, "bbox": [*box[:2], *box[2:] - box[:2]], "score": value}
        for name, each in detections.items()
        for box, value, label in zip(each.boxes, each.scores, each.labels, strict=True)
    ]
    (workspace / "predictions.json").write_text(json.dumps(entries[::-1]))
    return detections


def test_results_become_one_sorted_file_per_image_at_the_root(run_command, split, detections, workspace):
    result = run_command("predictions.json", "--allow-partial")
    with zipfile.ZipFile("submission.zip") as archive:
        assert archive.namelist() == [f"{sample.name}.txt" for sample in split.samples]
        assert archive.read(archive.namelist()[0]) == b""
        rows = np.loadtxt(archive.open(archive.namelist()[1]), delimiter=",")
    expected = detections[split.samples[1].name]
    sizes, unused = expected.boxes[:, 2:] - expected.boxes[:, :2], np.full((len(expected), 2), -1)
    expected_rows = np.column_stack([expected.boxes[:, :2], sizes, expected.scores, expected.labels + 1, unused])
    assert rows == pytest.approx(expected_rows, abs=1e-3)
    rescored = score(split, read_detections(workspace / "submission.zip", split), "visdrone")
    assert (result["split"], result["ap"]) == ("test", pytest.approx(rescored["ap"], abs=0.05))


def test_weights_are_run_on_the_split(run_command, split, workspace):
    result = run_command("kestrel", "imgsz=64", "conf=0.0", "--allow-partial")
    submitted = read_detections(workspace / "submission.zip", split, verify=False)
    assert result["detections"] == sum(map(len, submitted.values()))
    assert max(map(len, submitted.values())) == 500


def test_a_model_with_other_classes_is_rejected(run_command, workspace):
    with pytest.raises(ReproError, match="classes"):
        run_command("kestrel-pedestrian", "imgsz=64", "--allow-partial")
    assert not (workspace / "submission.zip").exists()


def test_an_existing_zip_is_replaced_only_on_request(run_command, split, detections, workspace):
    (workspace / "submission.zip").write_text("earlier")
    with pytest.raises(ReproError, match="--overwrite"):
        run_command("predictions.json", "--allow-partial")
    assert (workspace / "submission.zip").read_text() == "earlier"
    run_command("predictions.json", "--allow-partial", "--overwrite")
    expected = write_submission(workspace / "expected.zip", split, detections, allow_partial=True)
    assert (workspace / "submission.zip").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "needs all 1,610"),
        (("--allow-partial", "--output", "results.txt"), r"must name a \.zip file"),
        (("--allow-partial", "imgsz=64"), "is a setting for weights"),
        (("--allow-partial", "--missing", "skip"), "no detections were given"),
    ],
)
def test_invalid_submissions_write_nothing(run_command, detections, workspace, options, message):
    with pytest.raises(ReproError, match=message):
        run_command("predictions.json", *options)
    assert [path.name for path in workspace.iterdir()] == ["predictions.json"]
