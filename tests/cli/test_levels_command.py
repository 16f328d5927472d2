import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from repro.cli import app
from repro.errors import ReproError


def run_command(*arguments):
    return json.loads(
        CliRunner().invoke(app, ["levels", *map(str, arguments), "--json"], catch_exceptions=False).stdout
    )


def test_people_are_counted_with_sizes_from_a_table_or_the_images(tmp_path):
    labels, sizes = tmp_path / "annotations", tmp_path / "sizes.csv"
    labels.mkdir()
    (labels / "a.txt").write_text("0,0,6,20,1,1,0,0\n0,0,40,50,1,2,0,0\n0,0,6,20,1,4,0,0\n")
    with pytest.raises(ReproError, match="the size of a is needed"):
        run_command(labels)
    sizes.write_text("split,stem,width,height\ntrain,a,640,640\n")
    assert run_command(labels, "--sizes", sizes, "--rule", "stated") == {"P2": 0, "P3": 1, "P4": 0, "P5": 0, "none": 1}
    assert run_command(labels, "--sizes", sizes, "--rule", "printed") == {"P2": 1, "P3": 0, "P4": 0, "P5": 1, "none": 0}
    (tmp_path / "images").mkdir()
    Image.new("L", (1280, 720)).save(tmp_path / "images/a.jpg")
    assert run_command(labels) == {"P2": 1, "P3": 0, "P4": 0, "P5": 1, "none": 0}
    with pytest.raises(ReproError, match="unknown rule 'other'"):
        run_command(labels, "--rule", "other")
