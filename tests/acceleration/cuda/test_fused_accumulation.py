"""The GPU's fast training paths, run on a CPU against the plain recipe."""

import copy

import pytest
import torch
from torch import nn

import repro
from repro.acceleration.cuda import fused_accumulation
from repro.acceleration.cuda.ghost_norm import GhostNormalization
from repro.config.recipe import Recipe
from repro.data import open_split
from repro.engine.trainer import Trainer
from repro.errors import ReproError
from repro.utils import devices

# Windows of 1, 2, 3 and 3 steps: warm-up, one window that an epoch's end divides, and a last short one.
RECIPE = {"imgsz": 128, "crop": 64, "batch": 2, "nbs": 6, "epochs": 2, "epoch_steps": 5, "warmup_epochs": 0.8}
RECIPE |= {"select": "last", "enlarge": 8, "small_boxes": True, "lr0": 1e-3, "warmup_bias_lr": 0}


@pytest.fixture
def create_trainer(scenes, monkeypatch):
    for module in ("utils.devices", "engine.trainer", "engine.muon"):
        monkeypatch.setattr(f"repro.{module}.get_compute_dtype", lambda *_: torch.float32)
    monkeypatch.setattr("repro.engine.weight_selection.load_calibration_images", lambda *_: [])
    monkeypatch.setattr("repro.engine.weight_selection.calibrate_batch_norm", lambda *_: None)
    split = open_split(scenes, "train", "visdrone")

    def create(name, options, recipe=None, **execution):
        torch.manual_seed(0)
        network = repro.build(name, len(split.classes), **options).double()
        recipe = Recipe(**RECIPE | (recipe or {}))
        return Trainer(network, split, None, recipe, seed=0, device=torch.device("cpu"), **execution)

    return create


def assert_same_training(actual, expected, tolerance):
    """Compare weights, running statistics, the last window's gradients and the logged losses."""
    actual.train()
    expected.train()
    assert actual.ema.updates == expected.ema.updates >= 3
    torch.testing.assert_close(actual.networks.state_dict(), expected.networks.state_dict(), atol=tolerance, rtol=0)
    gradients = [
        [parameter.grad for parameter in trainer.network.model[0].parameters()] for trainer in (actual, expected)
    ]
    assert gradients[0][0] is not None
    torch.testing.assert_close(*gradients, atol=1e3 * tolerance, rtol=0)
    assert actual.progress.curve == [pytest.approx(epoch, rel=1e-4) for epoch in expected.progress.curve]


@pytest.mark.parametrize(
    ("name", "options", "recipe"),
    [
        ("dgf-yolo", {}, {}),
        ("kestrel", {"box_loss": "wiou"}, {"optimizer": "Muon"}),
        pytest.param("kestrel", {}, {"freeze": [1, 2]}, marks=pytest.mark.slow),
        ("smff-yolo", {"width": 0.125}, {}),
    ],
)
def test_fused_accumulation_equals_separate_passes(create_trainer, name, options, recipe):
    fused, separate = (create_trainer(name, options, recipe, fused_groups=count) for count in (3, 1))
    assert [len(each.steps) for each in fused.schedule.plan_passes(0, 3)] == [1, 2, 2, 1, 3, 1]
    assert_same_training(fused, separate, 1e-8)


def test_short_passes_are_padded_and_compile_once(create_trainer, monkeypatch):
    graphs, compile_function = [], torch.compile

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, mode=None, **options: compile_function(f, backend=record_graph, **options)
    )
    recipe = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
    compiled = create_trainer("kestrel", {}, recipe, fused_groups=3, compile=True)
    assert_same_training(compiled, create_trainer("kestrel", {}, recipe), 1e-8)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("name", "options"), [("dgf-yolo", {}), pytest.param("smff-yolo", {"width": 0.125}, marks=pytest.mark.slow)]
)
def test_the_dense_network_traces_as_one_graph(create_trainer, name, options):
    network = create_trainer(name, options, fused_groups=2).network
    outputs = torch.compile(network.predict, fullgraph=True, dynamic=False, backend="eager")(
        torch.rand(4, 3, 64, 64).double()
    )
    assert len(outputs.split(2)) == 2


def test_ghost_normalization_equals_batch_norm_on_each_group():
    torch.manual_seed(0)
    expected = nn.Sequential(nn.BatchNorm2d(5, momentum=0.03)).double()
    nn.init.normal_(expected[0].weight)
    actual, inputs = copy.deepcopy(expected), torch.randn(8, 5, 3, 4).double() + 3
    GhostNormalization(actual, group_size=2, max_groups=4).set_group_count(3)
    torch.testing.assert_close(actual(inputs)[:6], torch.cat([expected(group) for group in inputs[:6].split(2)]))
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize(("free_bytes", "expected"), [(0, 1), (7e9, 4), (80e9, 16)])
def test_the_group_count_divides_the_window_and_fits_the_memory(monkeypatch, free_bytes, expected):
    readings = iter([0, 1e9])
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: next(readings))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 80e9))
    monkeypatch.setattr(devices, "is_accelerator_tensor", lambda tensor: True)
    assert fused_accumulation.compute_max_group_count(repro.build("kestrel"), torch.rand(2, 3, 64, 64), 16) == expected


def test_compiling_a_torchvision_detector_is_an_error(create_trainer):
    with pytest.raises(ReproError, match="compile=True needs a YOLO model"):
        create_trainer("retinanet", {"width": 0.125}, compile=True)
