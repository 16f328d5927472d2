import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn import tasks

import repro
from repro.blocks import AASPP, DGA, ELANSW
from repro.engine.inference import copy_for_inference
from repro.errors import ReproError
from repro.losses import Targets, degradation_loss
from repro.models.checkpoint import load_network, read_tensors, save_network, write_tensors
from repro.models.model_yaml import find_model_yaml, read_architecture

STEM = [[-1, 1, "Conv", [32, 3, 2]], [-1, 1, "Conv", [64, 3, 2]]]
SCALES = {"n": [0.5, 0.5, 64], "s": [1.0, 1.0, 128]}
BATCH = {
    "img": torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)),
    "batch_idx": torch.tensor([0, 1]),
    "cls": torch.zeros(2, 1),
    "bboxes": torch.tensor([[0.5, 0.5, 0.05, 0.2], [0.3, 0.3, 0.2, 0.3]]),
}


def write_model(directory, rows, name="my.yaml", levels=(-1,), **keys):
    contents = {"nc": 2, "backbone": STEM, "head": [*rows, [list(levels), 1, "Detect", ["nc"]]]} | keys
    (path := directory / name).write_text(yaml.safe_dump(contents))
    return path


@pytest.fixture
def patched_ultralytics(monkeypatch):
    monkeypatch.setattr(tasks, "parse_model", tasks.parse_model)  # restored after the test
    repro.patch_ultralytics()


def test_the_shipped_file_equals_the_builder_in_outputs_losses_and_gradients():
    expected, actual = repro.build("dgf-yolo"), repro.build("dgf-yolo.yaml")
    actual.load_state_dict(expected.state_dict())
    (expected_loss, expected_terms), (actual_loss, actual_terms) = expected(BATCH), actual(BATCH)
    assert "deg" in actual_terms
    torch.testing.assert_close(actual_terms, expected_terms, rtol=0, atol=0)
    (expected_loss + actual_loss).backward()
    torch.testing.assert_close(*([each.grad for each in network.parameters()] for network in (actual, expected)))
    with torch.no_grad():
        assert torch.equal(actual.eval()(BATCH["img"])[0], expected.eval()(BATCH["img"])[0])


def test_plain_yolo_gives_the_outputs_of_shipped_weights_and_trains(patched_ultralytics):
    expected = repro.load("dgf-yolo-pedestrian").model
    actual = YOLO(find_model_yaml("dgf-yolo.yaml")).model
    actual.load_state_dict(expected.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(actual.eval()(BATCH["img"])[0], expected(BATCH["img"])[0])
    actual.args = get_cfg()
    actual.train()(BATCH)[0].sum().backward()
    assert actual.model[19].guide[1].weight.grad.any()


def test_the_manuals_file_builds_in_both_libraries(workspace, pytestconfig, patched_ultralytics):
    manual = (pytestconfig.rootpath / "book/extending.md").read_text()
    Path("my.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    network, upstream = repro.build("my.yaml"), YOLO("my.yaml").model
    upstream.load_state_dict(network.state_dict())
    assert upstream.stride.tolist() == network.stride.tolist() == [4, 8]
    assert network(BATCH)[1]["deg"] > 0


def test_ultralytics_is_unchanged_until_it_is_patched(tmp_path):
    path = write_model(tmp_path, [[-1, 1, "DSA", []]])
    repro.load(path)
    with pytest.raises(KeyError, match="DSA"):
        YOLO(path)


def test_an_upstream_file_has_the_tensors_of_upstream():
    expected, actual = YOLO("yolov8n.yaml").model, repro.load("yolov8n.yaml").model
    actual.load_state_dict(expected.state_dict())
    with torch.no_grad():
        assert torch.equal(actual(BATCH["img"])[0], expected.eval()(BATCH["img"])[0])


@pytest.mark.parametrize(
    ("name", "options", "channels", "repeats"),
    [("yolo12-my.yaml", {}, 32, 2), ("yolo12s-my.yaml", {}, 128, 4), ("yolo12n-my.yaml", {"scale": "s"}, 128, 4)],
)
def test_blocks_follow_the_scale(tmp_path, name, options, channels, repeats):
    rows = [[-1, 1, "AASPP", [256, [2, 4]]], [-1, 1, "ELANSW", [256]], [-1, 4, "FSP", [256, 8]]]
    write_model(tmp_path, rows, "yolo12-my.yaml", scales=SCALES)
    network = repro.load(tmp_path / name, **options).model
    assert isinstance(network.model[2], AASPP) and len(network.model[2].branches) == 3
    assert isinstance(network.model[3], ELANSW) and len(network.model[4]) == repeats
    assert [tuple(level.shape) for level in network.extract_features(BATCH["img"])] == [(2, channels, 16, 24)]
    assert network.nc == 2


def test_each_dga_is_supervised_at_its_own_stride(tmp_path):
    rows = [[-1, 1, "DGA", []], [-1, 1, "Conv", [64, 3, 2]], [-1, 1, "DGA", [64]], [[-1, -2], 1, "Concat", [1]]]
    network, maps = repro.build(write_model(tmp_path, rows, levels=(2, 5)), lambda_deg=0.5, tau=3.0), []
    for module in network.modules():
        if isinstance(module, DGA):
            module.register_forward_hook(lambda module, inputs, output: maps.append(output[1]))
    terms, targets = network(BATCH)[1], Targets.from_batch(BATCH)
    expected = 0.5 * (degradation_loss(maps[0], targets, 4, 3.0) + degradation_loss(maps[1], targets, 8, 3.0)) / 2
    assert terms["deg"].item() == pytest.approx(expected.item())
    assert network.stride.tolist() == [4, 8]


def test_the_activation_reaches_every_convolution_and_fast_inference(tmp_path):
    network = repro.build(write_model(tmp_path, [[-1, 1, "DSA", []]], activation="nn.LeakyReLU(0.2)"))
    assert not any(isinstance(module, nn.SiLU) for module in network.modules())
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.bias)
    network.model[-1].cv3[0][-1].bias.data.zero_()
    with torch.no_grad():
        expected = network.eval()(BATCH["img"])[0][0, :4, :3]
        head = (fused := copy_for_inference(network)).model[-1]
        actual = head._decode_boxes([level[0] for level in fused.extract_features(BATCH["img"])], torch.arange(3))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_a_checkpoint_opens_without_the_file(tmp_path):
    path = write_model(tmp_path, [[-1, 1, "DGA", []]], scales=SCALES)
    save_network(network := repro.build(path, scale="s"), tmp_path / "weights.safetensors")
    path.unlink()
    torch.testing.assert_close(load_network(tmp_path / "weights.safetensors")[0].state_dict(), network.state_dict())


@pytest.mark.parametrize(
    "change",
    [
        {"activation": "open('marker', 'w')"},
        {"activation": "nn.ReLU(open('marker', 'w'))"},
        {"activation": "nn.ReLU() or open('marker', 'w')"},
        {"backbone": [[-1, 1, "torch_safe_load", ["marker"]]]},
        {"backbone": [[-1, 1, "DetectionModel", ["marker"]]]},
        {"backbone": [[-1, 1, "nn.init", []]]},
    ],
)
def test_a_checkpoint_can_name_only_layers(workspace, change):
    save_network(repro.build(write_model(workspace, [])), path := workspace / "weights.safetensors")
    tensors, metadata = read_tensors(path)
    metadata["options"]["architecture"] |= change
    write_tensors(path, tensors, metadata)
    with pytest.raises(ReproError, match=r"activation must be|no block named"):
        repro.load(path)
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([[-1, 1, "Gate", []]], {}, "layer 2: there is no block named 'Gate'. Register"),
        ([[-1, 1, "DSA", [48]]], {}, "layer 2 (DSA, [48]): the first argument, if any, must be the input's channels"),
        ([[-1, 1, "AASPP", []]], {}, "layer 2 (AASPP) needs its output channels"),
        ([[-1, 2, "DGA", []]], {}, "layer 2 (DGA) cannot be repeated"),
        ([[[0, 1], 1, "FSP", []]], {}, "layer 2 (FSP) takes one input"),
        ([[5, 1, "Conv", [8]]], {}, "layer 2 (Conv) reads layer 5"),
        ([[-1, 1, "DGA", []], [[0, -1], 1, "Concat", [1]]], {}, "layer 3 (Concat) does not fit its input"),
        ([[-1, 1, "Conv", []]], {}, "cannot build its layers"),
        ([[-1, 1, "Conv", [8, 3, 2]]] * 4, {}, "layer 5 (Conv) has stride 64"),
        ([[-1, 10**9, "Conv", [8]]], {}, "less than or equal to 100"),
        ([], {"levels": (1, 0)}, "from the finest to the coarsest"),
        ([], {"scales": SCALES, "scale": "x"}, "scale must be one of n, s"),
        ([], {"nc": 0}, "nc must be an integer"),
        ([], {"head": [[[1], 1, "Segment", ["nc", 32, 256]]]}, "the last layer must be Detect"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_name_and_the_cause(tmp_path, rows, keys, message):
    with pytest.raises(ReproError, match=rf"my\.yaml.*{re.escape(message)}"):
        repro.load(write_model(tmp_path, rows, **keys))


@pytest.mark.parametrize("text", ["", "train: images\nnames: [car]", "backbone: [", "\x00\xff"])
def test_another_kind_of_file_is_rejected(tmp_path, text):
    (path := tmp_path / "data.yaml").write_text(text)
    with pytest.raises(ReproError, match=r"data\.yaml is not"):
        repro.load(path)


JSON_VALUES = st.recursive(st.none() | st.integers(-3, 3) | st.text("nsConv", max_size=4), st.lists, max_leaves=8)


@given(st.dictionaries(st.sampled_from(["backbone", "head", "scale", "scales", "reg_max", "activation"]), JSON_VALUES))
def test_reading_gives_an_architecture_or_a_repro_error(tmp_path_factory, keys):
    path = write_model(tmp_path_factory.getbasetemp(), [], **keys)
    try:
        architecture = read_architecture(path)
    except ReproError as error:
        assert str(path) in str(error)
    else:
        assert all(len(row) == 4 for row in architecture["backbone"] + architecture["head"])


@pytest.mark.slow
def test_a_file_trains_reloads_and_exports(workspace, scenes):
    model = repro.load(write_model(workspace, [[-1, 1, "DGA", []], [-1, 1, "AASPP", [32]]], scales=SCALES), scale="s")
    data = scenes / "VisDrone"
    model.train(data, epochs=1, epoch_steps=2, imgsz=64, batch=2, select="last", plots=False, name="mine")
    assert json.loads(Path("runs/mine/curve.json").read_text())["curve"][0]["deg"] > 0
    assert repro.load("runs/mine").model.model[1].conv.out_channels == 64
    assert len(repro.load(model.export()).predict(np.zeros((64, 64, 3), np.uint8))) == 1
