"""Ultralytics' arguments in `train`, and the files of a run directory."""

import json
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner
from ultralytics.utils import DEFAULT_CFG_DICT

import repro
from repro.acceleration import plan_memory
from repro.api import model as model_module
from repro.api.automatic_settings import select_batch_size
from repro.api.data_selection import describe_selection, select_data
from repro.api.settings import TrainSettings, ValSettings, parse_settings
from repro.api.training_plots import save_image_grid
from repro.cli import app
from repro.config.recipe import Recipe
from repro.data import open_split
from repro.engine.trainer import Trainer
from repro.errors import ReproError

SHORT_RUN = {"imgsz": 64, "batch": 2, "nbs": 2, "epochs": 2, "epoch_steps": 1, "fraction": [4, 2], "name": "mine"}


class TaskBuilt(Exception):
    pass


@pytest.fixture
def build_task(data, workspace, monkeypatch):
    """Return a function that gives the `TrainingTask` of a call to `train`, without running it."""

    def raise_task(task, *arguments):
        raise TaskBuilt(task)

    monkeypatch.setattr(model_module.TrainingTask, "run", raise_task)
    model = repro.load("kestrel")

    def build(**arguments):
        with pytest.raises(TaskBuilt) as raised:
            model.train(**arguments | {"data": data})
        return raised.value.args[0]

    return build


@pytest.fixture(scope="module")
def val(scenes):
    return open_split(scenes, "val", "visdrone")


def test_a_dumped_recipe_has_the_released_fields_so_that_released_snapshots_resume():
    released = json.loads((Path(__file__).parents[1] / "released/record.json").read_text())["run"]["recipe"]
    released["pooled"] = False  # the last field of version 0.1, which this record predates
    assert Recipe(**released).model_dump() == released
    assert Recipe(**released, degrees=5).model_dump() == released | {"degrees": 5}


def test_every_argument_of_ultralytics_is_accepted_at_its_default(build_task):
    recipe = build_task(**DEFAULT_CFG_DICT).recipe
    assert (recipe.optimizer, recipe.lr0, recipe.patience) == ("AdamW", round(0.01 / 14, 6), 100)


def test_an_unset_threshold_keeps_that_of_the_pretrained_weights(build_task):
    recipe = build_task(pretrained="kestrel-visdrone", conf=None, iou=None, max_det=None).recipe
    assert (recipe.conf, recipe.iou, recipe.max_det) == (0.001, 0.6, 300)


def test_every_other_argument_of_ultralytics_is_rejected_with_advice():
    for name in DEFAULT_CFG_DICT.keys() - TrainSettings.model_fields.keys() - Recipe.model_fields.keys():
        with pytest.raises(ReproError, match=f"{name}=other is not supported: .{{20,}} Its default"):
            parse_settings(TrainSettings, {name: "other"}, Recipe.model_fields)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"batch": -1}, {"batch": 16}),
        ({"batch": 0.7}, {"batch": 16}),
        ({"val": False}, {"select": "last", "validates_each_epoch": False}),
        ({"val": True, "select": "last"}, {"select": "last", "validates_each_epoch": True}),
        ({"optimizer": "adamw", "time": 0, "multi_scale": False}, {"optimizer": "AdamW", "time": None}),
        ({"optimizer": "auto", "epochs": 20_000, "lr0": 0.5}, {"optimizer": "MuSGD", "lr0": 0.01}),
        ({"freeze": 2}, {"freeze": ("0", "1")}),
        ({"freeze": [2, "0.bn"]}, {"freeze": ("2", "0.bn")}),
    ],
    ids=str,
)
def test_an_argument_sets_the_recipe(build_task, arguments, expected):
    recipe = build_task(device="cpu", **arguments).recipe
    assert {name: getattr(recipe, name) for name in expected} == expected


def test_args_yaml_repeats_the_run(build_task):
    task = build_task(**SHORT_RUN, optimizer="auto", freeze=2, classes=[3], degrees=10, val=False)
    arguments = yaml.safe_load(yaml.safe_dump(task.arguments))
    assert (arguments.pop("model"), arguments.pop("options"), arguments["mixup"]) == ("kestrel", {}, 0)
    assert build_task(**arguments).identity == task.identity


@pytest.mark.slow
def test_the_automatic_batch_is_the_largest_that_fits(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=2**33))
    network, recipe, gpu = repro.build("kestrel"), Recipe(amp="bf16"), torch.device("cuda")
    batch = select_batch_size(network, recipe, [gpu], 0.6, 10_000)
    required = [plan_memory(network, size, 640).required_bytes for size in (batch, batch + 1)]
    assert required[0] <= 0.6 * 2**33 < required[1]
    assert select_batch_size(network, recipe, [gpu, gpu], 0.6, 7) == 6
    with pytest.raises(ReproError, match="one image of 640 px"):
        select_batch_size(network, recipe, [gpu], 0.01, 10_000)


@settings(max_examples=10)
@given(st.sets(st.integers(0, 9)), st.booleans())
def test_classes_keeps_the_labels_of_its_classes_and_single_cls_merges_them(val, classes, single_cls):
    classes = sorted(classes | {3})
    metadata = describe_selection(parse_settings(ValSettings, {"classes": classes, "single_cls": single_cls}))
    actual = select_data(val, parse_settings(ValSettings, {}), metadata)
    assert actual.classes == (("item",) if single_cls else val.classes)
    for selected, sample in zip(actual.samples, val.samples, strict=True):
        is_kept = np.isin(sample.labels, classes)
        assert np.array_equal(selected.boxes, sample.boxes[is_kept])
        assert np.array_equal(selected.labels, sample.labels[is_kept] * (not single_cls))
    cleared = parse_settings(ValSettings, {"classes": None, "single_cls": False})
    assert select_data(val, cleared, metadata).box_count == val.box_count


def test_fraction_takes_the_first_images_and_only_a_list_applies_to_val(scenes, val):
    train = open_split(scenes, "train", "visdrone")
    cases = [(0.5, round(len(train.samples) / 2), None), (3, 3, None), (1, None, None), ([1e-6, 2], 1, 2)]
    for fraction, *counts in cases:
        for split, count in zip((train, val), counts, strict=True):
            assert select_data(split, TrainSettings(fraction=fraction)).samples == split.samples[:count]


def test_an_unknown_class_is_named(val):
    with pytest.raises(ReproError, match=r"the dataset has no class 'tank'.* 3 \(car\)"):
        select_data(val, ValSettings(classes=["tank"]))


def test_a_grid_has_each_box_at_its_position_in_its_image(tmp_path):
    blank, no_boxes = np.zeros((40, 60, 3), np.uint8), (np.zeros((0, 4)), np.zeros(0, int))
    save_image_grid(tmp_path / "grid.jpg", [(blank, *no_boxes), (blank, np.array([[10, 8, 30, 20]]), np.array([2]))])
    rows, columns = (cv2.imread(tmp_path / "grid.jpg")[3:-3, 66:-3].min(2) > 120).nonzero()
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == [10 - 3, 8 - 2, 30 - 3, 20 - 2]


def test_a_resumed_run_has_one_row_and_one_event_for_each_epoch(data, workspace, monkeypatch):
    def interrupt(trainer):
        if trainer.epoch == 1:
            raise KeyboardInterrupt

    monkeypatch.setenv("REPRO_SNAPSHOT_SECONDS", "0")
    monkeypatch.setattr(Trainer, "calibrate_ema", lambda _: None)
    (model := repro.load("kestrel")).add_callback("on_fit_epoch_end", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.train(data, plots=False, **SHORT_RUN)
    assert len(pd.read_csv("runs/mine/results.csv")) == 2
    directory = repro.load("kestrel").train(data, plots=False, **SHORT_RUN).save_dir

    results, curve = pd.read_csv(directory / "results.csv"), json.loads((directory / "curve.json").read_text())["curve"]
    assert list(results["epoch"]) == [1, 2]
    assert list(results["train/cls_loss"]) == pytest.approx([epoch["cls"] for epoch in curve], rel=1e-4)
    assert list(results["metrics/mAP50(B)"]) == pytest.approx([epoch["val_ap50"] / 100 for epoch in curve], rel=1e-4)
    events = EventAccumulator(str(directory)).Reload().Scalars("train/cls_loss")
    assert [event.value for event in events] == pytest.approx(list(results["train/cls_loss"]), rel=1e-4)
    assert not list(directory.glob("*.[jp][pn]g"))


def test_the_command_fills_the_run_directory(scenes, workspace):
    arguments = "imgsz=64 batch=2 epochs=2 epoch_steps=1 fraction=[4,2] name=mine save_period=1 select=last val=true"
    arguments += " single_cls=true classes=3,van optimizer=auto freeze=1"
    result = CliRunner().invoke(app, ["train", "kestrel", "--json", "--data", str(scenes), *arguments.split()])
    assert result.exit_code == 0, result.exception
    directory = Path(json.loads(result.stdout)["save_dir"])
    assert directory == workspace / "runs/mine"
    images = "train_batch0.jpg", "val_batch0_labels.jpg", "val_batch0_pred.jpg"
    assert [name for name in images if not cv2.imread(directory / name).std()] == []
    for name, text in (("results", "Epoch"), ("BoxPR_curve", "Recall"), ("confusion_matrix", "Predicted")):
        assert text in "".join(ElementTree.parse(directory / f"{name}.svg").getroot().itertext())
    assert yaml.safe_load((directory / "args.yaml").read_text())["optimizer"] == "AdamW"

    last, model = repro.load(directory / "epoch1.safetensors"), repro.load(directory)
    assert (directory / "epoch0.safetensors").exists()
    torch.testing.assert_close(last.model.state_dict(), model.model.state_dict())
    metrics, samples = model.val(fraction=[1, 2]), open_split(scenes, "val").samples[:2]
    assert (model.names, metrics.scores["boxes"]) == (
        {0: "item"},
        sum(np.isin(s.labels, (3, 4)).sum() for s in samples),
    )
