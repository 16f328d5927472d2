import pytest
import torch

import repro
from repro.data import open_split, select
from repro.engine.inference import detect
from repro.errors import ReproError
from repro.models.checkpoint import read_tensors
from repro.models.pretrained import LICENSE_TERMS, list_pretrained_weights
from repro.papers.shipped_weights import WEIGHT_SOURCES, plan_stage
from repro.runs.store import RecordStore
from repro.scoring import evaluate


def test_the_shipped_files_are_the_listed_ones_and_weigh_under_20_mb():
    assert sorted(list_pretrained_weights()) == sorted(WEIGHT_SOURCES)
    assert sum(file.stat().st_size for file in list_pretrained_weights().values()) < 20e6


@pytest.mark.parametrize("name", WEIGHT_SOURCES)
def test_weights_are_halved_and_name_their_published_run_and_terms(name):
    tensors, notes = read_tensors(list_pretrained_weights()[name])
    (job,) = plan_stage(WEIGHT_SOURCES[name]).jobs
    assert job.store.get_published_path(job.key).exists()
    assert (notes["record"], notes["terms"]) == (job.key, LICENSE_TERMS)
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float16, torch.int64}
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_the_default_is_kestrel_and_it_exports_into_the_current_directory(workspace):
    model = repro.load()
    assert (model.model.description["model"], model.overrides["imgsz"], model.names[3]) == ("kestrel", 1152, "car")
    model.export(imgsz=64)
    assert (workspace / "kestrel-visdrone.onnx").exists()
    with pytest.raises(ReproError, match="its own options"):
        repro.load("kestrel-visdrone", classes=3)


def test_shipped_weights_start_a_network_with_other_classes():
    fresh = repro.load("kestrel", classes=2).load("kestrel-visdrone")
    torch.testing.assert_close(fresh.model.model[:-1].state_dict(), repro.load().model.model[:-1].state_dict())
    assert fresh.model.nc == 2


def test_a_model_without_a_scale_trains_at_that_of_its_pretrained_weights(workspace, scenes):
    model = repro.load("kestrel")
    settings = {"imgsz": 64, "epochs": 1, "epoch_steps": 1, "lr0": 1e-9, "warmup_epochs": 0, "plots": False}
    model.train(scenes / "VisDrone", pretrained="kestrel-visdrone", **settings)
    assert model.model.description["options"] == {"scale": "s"}
    torch.testing.assert_close(list(model.model.parameters()), list(repro.load().model.parameters()))


def test_an_explicit_scale_is_kept():
    assert repro.load("kestrel", scale="n").load("kestrel-visdrone").model.description["options"] == {"scale": "n"}


def test_the_default_finds_cars_in_real_frames(real_data):
    model, val = repro.load(), open_split(real_data, "val", "visdrone")
    few = select(val, [sample.name for sample in val.samples[::50]])
    scores = evaluate(few, detect(model.model, few, model.recipe))
    assert scores["protocols"]["ultralytics"]["per_class"]["car"]["ap50"] > 50


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHT_SOURCES)
def test_half_precision_keeps_the_recorded_score(name, real_data):
    model = repro.load(name)
    recorded = RecordStore(WEIGHT_SOURCES[name].profile).get(model.ckpt["record"])["scores"]["val"]["protocols"][
        "ultralytics"
    ]["ap50"]
    assert 100 * model.val(real_data).box.map50 == pytest.approx(recorded, abs=0.1)
