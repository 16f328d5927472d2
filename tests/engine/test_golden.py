"""Three training steps of every published configuration, against stored losses and weight updates.

A failure means that training has changed. If that is deliberate, raise the model's or its family's number in
`REVISIONS`. Then, or after publishing a new configuration, run `pytest --update-golden` on this file. That measures
the configurations that have no entry of the current revision, and leaves the other entries unchanged.
"""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import repro
from repro.config.recipe import Recipe
from repro.data import for_task, open_split
from repro.engine.trainer import Trainer
from repro.papers import TABLES
from repro.runs.profile import load_profile
from repro.runs.run import Run, compute_digest

GOLDEN_PATH = Path(__file__).with_name("golden_training.json")
GOLDEN = json.loads(GOLDEN_PATH.read_text())
RECORD_DIRECTORY = Path(__file__).parents[2] / "results" / "laptop"
IMAGE_SIZE = 192
LEARNING_RATE_FACTOR = 0.01  # at the full rate, rounding differences between CPUs exceed the tolerance in three steps
QUICK_MODELS = ("dgf-yolo", "smff-yolo", "kestrel", "yolo26n", "yolov5n", "yolox-nano", "faster-rcnn", "retinanet")


@pytest.fixture(scope="module")
def train_split(tmp_path_factory):
    """Colored rectangles on noise. The demo profile's generator is not used, so that it is free to change."""
    directory = tmp_path_factory.mktemp("golden") / "VisDrone2019-DET-train"
    (directory / "images").mkdir(parents=True)
    (directory / "annotations").mkdir()
    generator = np.random.RandomState(0)
    for index in range(4):
        image, rows = generator.randint(0, 96, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8), []
        for category in [1, 2, 1, 4, 1, 9, 2, 6] * 2:
            width, height = generator.randint(3, 30, 2)
            left, top = generator.randint(0, IMAGE_SIZE - 30, 2)
            image[top : top + height, left : left + width] = generator.randint(96, 256, 3)
            rows.append(f"{left},{top},{width},{height},1,{category},0,0\n")
        Image.fromarray(image).save(directory / "images" / f"{index:07d}.png")
        (directory / "annotations" / f"{index:07d}.txt").write_text("".join(rows))
    return open_split(directory, "train", "visdrone")


@pytest.fixture(autouse=True)
def convert_colors_in_one_row(monkeypatch):
    """OpenCV rounds HSV differently in a row's scalar remainder, which a row of 96 px has only with AVX-512."""
    convert_color = cv2.cvtColor

    def convert_as_one_row(image, code, dst=None):
        row = convert_color(image.reshape(1, -1, 3), code)
        dst = np.empty_like(image) if dst is None else dst
        dst[:] = row.reshape(image.shape)
        return dst

    monkeypatch.setattr(cv2, "cvtColor", convert_as_one_row)


def shorten_run(run):
    """Return `run` as a dictionary, with three steps on small inputs and every other setting unchanged."""
    recipe = run.recipe.model_dump() | {"epochs": 3, "epoch_steps": 1, "batch": 2, "nbs": 2, "warmup_epochs": 0}
    recipe |= {"imgsz": IMAGE_SIZE, "crop": 96} if run.recipe.crop else {"imgsz": 96, "close_mosaic": 1}
    recipe |= {"select": "last", "lr0": run.recipe.lr0 * LEARNING_RATE_FACTOR}
    shortened = run.model_copy(update={"recipe": Recipe(**recipe), "seed": 0})
    return shortened.model_dump(mode="json", exclude_defaults=True)


def list_published_runs():
    """Return the run of each `laptop` record, and the `paper` recipes of the two papers' models and of Kestrel."""
    records = [json.loads(path.read_text()) for path in sorted(RECORD_DIRECTORY.glob("*.json"))]
    runs = [Run(**record["run"]) for record in records if "run" in record]
    paper = load_profile("paper")
    runs += [TABLES["beyond-kestrel-all"].build_run(label, paper) for label in ("DGF-YOLO", "Kestrel")]
    smff = TABLES["smff-table6"].build_run("SMFF-YOLO", paper)
    return [*runs, smff.model_copy(update={"options": {"width": 0.125}})]


def measure_training(run, split):
    """Train `run` and describe the live network: its state-dict layout, each step's losses and the total update."""
    split = for_task(split, run.task)
    torch.manual_seed(run.seed)
    network = repro.build(run.model, len(split.classes), **run.options)
    layout = compute_digest({name: list(tensor.shape) for name, tensor in network.state_dict().items()})
    trainer = Trainer(network, split, None, run.recipe, seed=run.seed, device=torch.device("cpu"))
    initial = [parameter.detach().clone() for parameter in trainer.network.parameters()]
    for _ in trainer.steps():
        pass
    updates = [after.detach() - before for after, before in zip(trainer.network.parameters(), initial, strict=True)]
    update_norm = float(f"{torch.nn.utils.get_total_norm(updates):.5g}")
    return {"state_dict": layout, "update_norm": update_norm, "curve": trainer.progress.curve}


def describe_network(specification):
    options = specification.get("options", {})
    return " ".join([specification["model"], *(f"{name}={options[name]}" for name in sorted(options))])


def list_cases():
    """Return every entry. Each is slow, except the first of each of `QUICK_MODELS` with each optimizer."""
    cases, seen = [], set()
    for entry in GOLDEN:
        model, optimizer = entry["run"]["model"], entry["run"]["recipe"].get("optimizer")
        quick = model in QUICK_MODELS and (model, optimizer) not in seen
        seen.add((model, optimizer))
        name = f"{describe_network(entry['run'])} {compute_digest(entry['run'])[:6]}"
        cases.append(pytest.param(entry, id=name, marks=() if quick else pytest.mark.slow))
    return cases


def write_entries(entries):
    """Write one entry a line, the networks with the fewest options first."""
    entries = sorted(entries, key=lambda entry: (len(entry["run"].get("options", {})), json.dumps(entry["run"])))
    GOLDEN_PATH.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")


def test_every_published_network_has_an_entry(request, train_split, set_compute_dtype):
    runs = list(map(shorten_run, list_published_runs()))
    entries = [entry for entry in GOLDEN if entry["revision"] == Run(**entry["run"]).revision]
    if request.config.getoption("--update-golden"):
        set_compute_dtype(torch.float32)
        for specification in runs:
            if specification not in (entry["run"] for entry in entries):
                run = Run(**specification)
                entries.append({"run": specification, "revision": run.revision, **measure_training(run, train_split)})
        write_entries(entries)
    missing = set(map(describe_network, runs)) - {describe_network(entry["run"]) for entry in entries}
    assert not missing, "run this file with --update-golden"


@pytest.mark.parametrize("expected", list_cases())
def test_training_matches_the_stored_revision(request, train_split, set_compute_dtype, expected):
    run = Run(**expected["run"])
    if request.config.getoption("--update-golden"):
        pytest.skip("the entries were read before the update")
    assert run.revision == expected["revision"], "run this file with --update-golden"
    set_compute_dtype(torch.float32)
    actual = measure_training(run, train_split)
    assert actual["state_dict"] == expected["state_dict"], "released checkpoints need the same tensor names and shapes"
    assert actual["curve"] == [pytest.approx(step, rel=5e-3, abs=1e-5) for step in expected["curve"]]
    assert actual["update_norm"] == pytest.approx(expected["update_norm"], rel=5e-3)
