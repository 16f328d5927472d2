import json
import os
import shutil

import pytest
from typer.testing import CliRunner

from repro.cli import app
from repro.data import generate_scenes
from repro.errors import ReproError


@pytest.fixture
def root(tmp_path):
    generate_scenes(tmp_path)
    return tmp_path


def run_command(*arguments):
    return (
        CliRunner(env={"REPRO_DATA": None}).invoke(app, ["data", *map(str, arguments)], catch_exceptions=False).stdout
    )


def test_check_counts_every_split_of_every_dataset(root):
    result = json.loads(run_command("check", "--data", root, "--json"))
    assert {name: summary["images"] for name, summary in result.items()} == {
        "train": 32,
        "val": 12,
        "test": 12,
        "uavdt-train": 16,
        "uavdt-test": 12,
    }
    assert result["val"]["boxes"] == sum(result["val"]["per_class"].values()) == 288
    assert list(json.loads(run_command("check", "--data", root, "--dataset", "uavdt", "--json"))) == ["train", "test"]


def test_check_lists_warnings_and_shared_scenes(root):
    train, val = (root / f"VisDrone/VisDrone2019-DET-{split}" for split in ("train", "val"))
    name = "0000001_00000_d_0000001"
    shutil.copy(train / f"images/{name}.jpg", val / "images")
    (val / f"annotations/{name}.txt").write_text("1,2,3,4,1,1,0,0\n250,2,30,4,1,1,0,0\n")
    text = run_command("check", "--data", root)
    assert f"{name}.txt, line 2: a box that overruns the 256 x 160 image" in text
    assert "1 of its 5 scenes also occur in train" in text


def test_check_finds_a_truncated_image(root):
    os.truncate(root / "UAVDT/UAV-benchmark-M/M0205/img000003.jpg", 9000)
    with pytest.raises(ReproError, match=r"M0205/img000003\.jpg: the image is truncated"):
        run_command("check", "--data", root)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["download", "uavdt"], "sites.google.com.*into a directory named UAVDT"),
        (["download", "kitti"], "unknown dataset 'kitti'"),
        (["check"], "--data or REPRO_DATA"),
    ],
)
def test_invalid_arguments_are_explained(arguments, message):
    with pytest.raises(ReproError, match=message):
        run_command(*arguments)
