"""The Python examples of README.md and `book/*.md`, and the imports that released versions documented."""

import ast
import re
import shutil
from importlib import import_module
from pathlib import Path

import cv2
import pytest

from repro.data import open_split
from repro.scoring import Detections, write_visdrone

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("book/*.md"))]
DOCUMENTED_NAMES = {
    "repro": "build load",
    "repro.blocks": "AASPP DGA DSA FSP",
    "repro.data": "fingerprint for_task generate_scenes open_split read_image read_labels select",
    "repro.losses": "Targets WiseIoU degradation_loss",
    "repro.models.dgf": "ATTENTION",
    "repro.papers": "TABLES",
    "repro.papers.dgf": "AC",
    "repro.papers.plan": "Plan",
    "repro.report": "Results",
    "repro.runs.profile": "load_profile",
    "repro.runs.run": "REVISIONS",
    "repro.scoring": "Detections evaluate interval outcomes read_detections score write_visdrone",
}


def read_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def run_example(page_name, marker):
    """Run the first example of a page that contains `marker`, and return its variables."""
    exec(next(code for code in read_examples(ROOT / page_name) if marker in code), variables := {})
    return variables


@pytest.fixture
def datasets(workspace, scenes):
    (workspace / "datasets").symlink_to(scenes)
    return workspace / "datasets"


@pytest.mark.parametrize("module", DOCUMENTED_NAMES)
def test_documented_names_stay_importable(module):
    assert [name for name in DOCUMENTED_NAMES[module].split() if not hasattr(import_module(module), name)] == []


def test_every_example_parses_and_its_imports_exist():
    trees = [ast.parse(code) for page in PAGES for code in read_examples(page)]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    statements = {ast.unparse(node) for node in imports if node.module.startswith("repro")}
    assert len(statements) > 5
    exec("\n".join(statements), {})


def test_the_data_example_reads_an_image(datasets):
    variables = run_example("book/data.md", "read_image")
    assert variables["image"].shape == (variables["sample"].height, variables["sample"].width, 3)


def test_the_scoring_example_scores_the_ground_truth_perfectly(datasets, workspace):
    samples = open_split(datasets, "val").samples
    write_visdrone(workspace / "results", {s.name: Detections(s.boxes, s.labels * 0 + 0.9, s.labels) for s in samples})
    variables = run_example("book/scoring.md", "write_visdrone")
    assert variables["record"]["protocols"]["coco"]["ap50"] == pytest.approx(100)
    assert len(list(workspace.glob("submission/*.txt"))) == len(samples)


def test_the_smff_example_builds_three_heads():
    assert run_example("book/smff-models.md", "repro.build")["network"].stride.tolist() == [8, 16, 32]


@pytest.mark.parametrize("page", ["README.md", "book/library.md"])
def test_the_training_example_runs_with_a_smaller_budget(workspace, scenes, page):
    samples = open_split(scenes, "val", "visdrone").samples[:4]
    for index, sample in enumerate(samples):
        for kind in ("images", "labels"):
            (directory := workspace / kind / ("train", "val")[index % 2]).mkdir(parents=True, exist_ok=True)
        (directory / f"{sample.name}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
        shutil.copy(sample.path, workspace / "images" / directory.name)
    (workspace / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [person]\n")
    shutil.copytree(workspace / "images/val", workspace / "frames")
    video = cv2.VideoWriter("flight.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 5, (64, 64))
    video.write(cv2.resize(cv2.imread(samples[0].path), (64, 64)))
    video.release()

    code = next(code for code in read_examples(ROOT / page) if ".train(" in code)
    code = re.sub(r"epochs=\d+(, imgsz=\d+)?", "epochs=1, imgsz=64, batch=2", code)
    exec(code, variables := {})
    assert variables["model"].names == {0: "person"}
    assert len(list(workspace.glob("runs/*/weights.safetensors"))) == 1
