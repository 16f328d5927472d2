"""`train`, `val` and `save`: run directories, resuming and checkpoints."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import repro
from repro.api import model as model_module
from repro.api.training_task import claim_run_directory
from repro.data import open_split, select
from repro.engine.inference import detect
from repro.errors import ReproError
from repro.scoring import score

SHORT_RUN = {"imgsz": 64, "batch": 2, "nbs": 2, "epochs": 1, "epoch_steps": 2, "select": "last", "plots": False}


@pytest.fixture
def small_data(data, workspace):
    """A copy of `data` with two images in each split."""
    shutil.copytree(data.parent, workspace, dirs_exist_ok=True)
    for directory in workspace.glob("*/*/"):
        for file in sorted(directory.iterdir())[2:]:
            file.unlink()
    return "data.yaml"


def train_kestrel(data, **settings):
    """Return the trained model and the number of steps that this call ran."""
    model, steps = repro.load("kestrel"), []
    model.add_callback("on_train_batch_end", steps.append)
    model.train(data, **SHORT_RUN | settings)
    return model, len(steps)


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_training_again_keeps_the_first_weights_unless_exist_ok(small_data):
    paths = [Path(train_kestrel(small_data, name=1)[0].ckpt_path) for _ in range(2)]
    assert paths == [Path("runs/1/weights.safetensors"), Path("runs/1-2/weights.safetensors")]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert train_kestrel(small_data, name=1, exist_ok=True, seed=1)[1] == 2
    assert paths[0].read_bytes() != paths[1].read_bytes()


def test_a_concurrent_run_with_the_same_name_gets_its_own_directory(small_data):
    with claim_run_directory(Path("runs/mine"), "another run", exist_ok=False, resume=True):
        assert train_kestrel(small_data, name="mine")[0].ckpt_path == "runs/mine-2/weights.safetensors"
        with pytest.raises(ReproError, match="Another process is training"):
            train_kestrel(small_data, name="mine", exist_ok=True)


@pytest.mark.parametrize("stage", ["repro.api.model.detect", "repro.api.training_plots.plot_results"])
def test_an_interruption_after_the_last_epoch_does_not_retrain(small_data, monkeypatch, stage):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stage, interrupt)
        train_kestrel(small_data, name="mine", plots="plots" in stage)
    model, step_count = train_kestrel(small_data, name="mine")
    assert (model.ckpt_path, step_count) == ("runs/mine/weights.safetensors", 0)
    assert model.metrics.scores["images"] == 2


@pytest.mark.parametrize("is_released_layout", [False, True])
def test_only_the_same_call_resumes_an_interrupted_run(small_data, monkeypatch, is_released_layout):
    monkeypatch.setenv("REPRO_SNAPSHOT_SECONDS", "0")
    (model := repro.load("kestrel")).add_callback("on_train_batch_end", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.train(small_data, name="mine", **SHORT_RUN)
    if is_released_layout:
        Path("runs/mine/in-progress").unlink()
    other = {"seed": 1} if is_released_layout else {"resume": False}
    runs = [train_kestrel(small_data, name="mine", **settings) for settings in (other, {})]
    assert [(Path(model.ckpt_path).parent.name, steps) for model, steps in runs] == [("mine-2", 2), ("mine", 1)]
    assert not Path("runs/mine/snapshot.safetensors").exists()


def test_save_false_and_cache_false_write_nothing(small_data, workspace):
    files = set(Path(os.environ["REPRO_CACHE"]).glob("pixels/**/*")) | set(workspace.rglob("*"))
    model, step_count = train_kestrel(small_data, save=False, cache=False)
    assert (model.ckpt_path, step_count, model.is_trained) == (None, 2, True)
    assert set(Path(os.environ["REPRO_CACHE"]).glob("pixels/**/*")) | set(workspace.rglob("*")) == files


def test_a_checkpoint_supplies_its_image_size_and_dataset(small_data, monkeypatch):
    first, _ = train_kestrel(small_data, name="base", imgsz=128)
    assert first.val().scores["images"] == 2
    settings = {name: value for name, value in SHORT_RUN.items() if name != "imgsz"}
    monkeypatch.chdir("runs")
    for model, arguments in ((repro.load("base"), {}), (repro.load("kestrel"), {"pretrained": "base"})):
        model.train(None if model.ckpt else "../data.yaml", **arguments, **settings)
        assert model.recipe.imgsz == 128
    with pytest.raises(ReproError, match="Name the dataset"):
        repro.load().val()


def test_fine_tuning_starts_from_the_rows_of_the_classes_with_the_same_names(small_data):
    model, biases = repro.load(), []
    names = list(reversed(model.names.values()))
    Path(small_data).write_text(json.dumps(json.loads(Path(small_data).read_text()) | {"names": names}))
    expected = model.model.model[-1].cv3[0][-1].bias.flip(0)
    model.add_callback("on_train_start", lambda trainer: biases.append(trainer.network.model[-1].cv3[0][-1].bias + 0))
    model.train(small_data, device="cpu", **SHORT_RUN)
    torch.testing.assert_close(biases[0], expected)
    assert model.recipe.optimizer == "AdamW"


def test_val_gives_each_protocol_its_own_cap(real_data, monkeypatch):
    split = open_split(real_data, "val", "visdrone")
    split = select(split, [max(split.samples, key=lambda sample: len(sample.boxes)).name])
    monkeypatch.setattr(model_module, "open_split", lambda *_: split)
    model = repro.load()
    model.recipe = model.recipe.model_copy(update={"max_det": 300, "imgsz": 640})
    scores = model.val(real_data).scores
    for protocol, cap, key in (("visdrone", 500, "ar500"), ("ultralytics", 300, "ap50")):
        expected = score(split, detect(model.model, split, model.recipe.model_copy(update={"max_det": cap})), protocol)
        assert scores["protocols"][protocol][key] == pytest.approx(expected[key], abs=1e-3)
    assert scores["effective_caps"]["ultralytics"] == 300 < scores["effective_caps"]["visdrone"] <= 500
    assert max(model.val(real_data, max_det=50).scores["effective_caps"].values()) == 50


@pytest.mark.parametrize("name", ["x.pt", "x.safetensors", "."])
def test_a_saved_model_loads_under_any_name(workspace, name):
    (model := repro.load()).save(name)
    options = model.model.description["options"]
    for loaded in (repro.load(name), repro.load("kestrel", classes=10, **options).load(name)):
        torch.testing.assert_close(loaded.model.state_dict(), model.model.state_dict())
        assert (loaded.names, loaded.recipe, loaded.ckpt["terms"]) == (model.names, model.recipe, model.ckpt["terms"])
    with pytest.raises(ReproError, match=r"export\(\)"):
        model.save("x.onnx")
