"""Released records, checkpoints and run keys stay valid."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import repro
from repro.papers import TABLES
from repro.report import Results
from repro.runs.run import Run
from repro.runs.store import read_record

DIRECTORY = Path(__file__).parent
RESULTS_DIRECTORY = DIRECTORY.parents[1] / "results"
RELEASED_KEY = "69361edcf8022ab8"


def compute_key(record):
    return Run(**record["run"]).compute_key(record["data"]["fingerprint"])


def test_every_committed_record_has_the_key_of_its_run():
    records = {path: json.loads(path.read_text()) for path in RESULTS_DIRECTORY.glob("*/*.json")}
    keys = {path: (compute_key(record), record["key"]) for path, record in records.items() if "run" in record}
    assert len(keys) > 100
    assert keys == {path: (path.stem, path.stem) for path in keys}


def test_a_released_record_is_read_whole_and_keeps_its_key():
    record = read_record(DIRECTORY / "record.json")
    assert record == json.loads((DIRECTORY / "record.json").read_text())
    assert compute_key(record) == RELEASED_KEY


def test_a_released_record_fills_its_table_row(workspace):
    (profile_directory := workspace / "results/laptop").mkdir(parents=True)
    shutil.copytree(RESULTS_DIRECTORY / "facts", workspace / "results/facts")
    shutil.copy(RESULTS_DIRECTORY / "laptop/data-visdrone.json", profile_directory)
    shutil.copy(DIRECTORY / "record.json", profile_directory / f"{RELEASED_KEY}.json")
    frame = Results("laptop").frame(TABLES["beyond-kestrel-all"])
    assert frame.loc["Kestrel", "ap50"] == pytest.approx(17.586)


def test_a_released_checkpoint_gives_its_released_outputs():
    model = repro.load(DIRECTORY / "checkpoint.safetensors")
    assert (model.names[3], model.recipe.imgsz, model.ckpt["record"]) == ("car", 1280, RELEASED_KEY)
    images = (torch.arange(3 * 64 * 96) * 7919 % 256 / 255).view(1, 3, 64, 96)
    with torch.no_grad():
        outputs = model.model(images)
    predictions = outputs[0] if isinstance(outputs, tuple) else outputs
    assert predictions.shape == (1, 14, 120)
    # The mean box (center x, center y, width, height), then the mean probabilities of the first four classes.
    expected = [46.50169, 31.80464, 18.24656, 9.138929, 1.377815e-3, 6.236602e-4, 1.486142e-4, 7.819226e-2]
    assert predictions[0, :8].mean(1).tolist() == pytest.approx(expected, rel=1e-3)
