import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

import repro
from repro.cli import app
from repro.cli.output import parse_assignments

REPRO = Path(sys.executable).with_name("repro")


def run_json(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_help_does_not_import_torch():
    script = "import sys, repro.cli; repro.cli.app(['--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    assert "levels" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout


def test_version_is_the_installed_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"repro {version('repro')}\n"


def test_json_is_alone_on_standard_output_in_a_fresh_home(tmp_path):
    process = subprocess.run([REPRO, "info", "yolo12n-p2", "--json"], env={"HOME": str(tmp_path)}, capture_output=True)
    assert json.loads(process.stdout)["params"] == 2_701_404


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan", "--profile", "desk"], "no profile 'desk'"),
        (["tables", "--profile", "laptop"], "needs visdrone"),
        (["publish", "--profile", "demo"], "never published"),
        (["bench", "assign"], "--data"),
        (["predict", "absent.jpg"], "no image, directory or video absent.jpg"),
        (["predict", "yolov7", "."], "no weights yet"),
        (["predict", "runs/absent", "."], "no file runs/absent"),
    ],
)
def test_bad_input_gets_one_message_and_no_traceback(workspace, arguments, message):
    process = subprocess.run([REPRO, *arguments], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)
    assert message in process.stderr


def test_settings_are_read_as_people_type_them():
    typed = [
        "lr0=1e-3",
        "epochs=3",
        "tile=True",
        "fsp=null",
        "heads=[2,3]",
        "device=0,1",
        "name=12:00",
        "a=b=c",
        "n=007",
        "conf=.5",
        "project=1.10",
    ]
    assert list(parse_assignments(typed).values()) == [
        0.001,
        3,
        True,
        None,
        [2, 3],
        "0,1",
        "12:00",
        "b=c",
        "007",
        0.5,
        "1.10",
    ]


def test_plan_lists_runs_and_time_left(workspace):
    plan = run_json("plan", "--only", "dgf-table2,dgf-table8")
    assert len(plan["runs"]) == 8
    assert plan["runs"][0]["tables"] == ["dgf-table2", "dgf-table8"]
    assert not any(run["done"] for run in plan["runs"])
    paper, demo = (run_json("plan", "--only", "dgf-table2:Baseline", "--profile", name) for name in ("paper", "demo"))
    assert paper["seconds_left"] > 1000 * demo["seconds_left"] > 0


@pytest.mark.parametrize("weights", [[], ["kestrel"], ["kestrel-visdrone"]])
def test_a_first_prediction_needs_no_weights(scenes, workspace, weights):
    image = shutil.copy(min(scenes.glob("**/*val/images/*")), workspace / "height=50.jpg")
    output = run_json("predict", *weights, image, "conf=0.01", "imgsz=256")
    assert output["frames"][0]["boxes"] == len(repro.load().predict(image, conf=0.01, imgsz=256)[0]) > 0


def test_a_job_prints_its_counts_per_class_and_writes_both_files(scenes, workspace):
    image = min(scenes.glob("**/*val/images/*"))
    arguments = ["predict", str(image), "conf=0.01", "imgsz=256"]
    output, text = run_json(*arguments), CliRunner().invoke(app, arguments).stdout
    assert sum(output["counts"].values()) == output["frames"][0]["boxes"] > 0
    rows = [[name, f"{count:,}"] for name, count in output["counts"].items() if count]
    assert [line.split() for line in text.splitlines()[:-1]] == [["class", "detections"], *rows]
    assert json.loads(Path(output["folder"], "detections.json").read_text())["counts"] == output["counts"]
    assert Path(output["folder"], "detections.csv").read_text().count("\n") == 1 + output["frames"][0]["boxes"]


def test_save_false_writes_no_file_and_stream_is_accepted(scenes, workspace):
    image = min(scenes.glob("**/*val/images/*"))
    output = run_json("track", image, "save=False", "stream=true", "imgsz=64")
    assert (output["folder"], len(output["frames"]), list(workspace.iterdir())) == (None, 1, [])


def test_train_val_predict_and_export(scenes, workspace):
    trained = run_json("train", "yolox-nano", "--data", scenes, "--profile", "demo", "epochs=1", "epoch_steps=2")
    assert run_json("val", trained["weights"], "--data", scenes)["scores"] == trained["scores"]
    assert {row["protocol"] for row in trained["scores"]} == {"visdrone", "coco", "ultralytics", "yolov12"}
    image = min(scenes.glob("**/*val/images/*"))
    output = [
        run_json("predict", weights, image, "conf=1e-6", "max_det=7")
        for weights in (trained["weights"], run_json("export", trained["weights"])["path"])
    ]
    for each in output:
        assert each["frames"] == [{"source": str(image), "boxes": 7}]
        assert len(Path(each["folder"], "labels", f"{image.stem}.txt").read_text().splitlines()) == 7
    assert run_json("info", trained["weights"])["classes"] == 10
