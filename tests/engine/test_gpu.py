"""Training, mixed precision, resuming and scoring through CUDA."""

import copy
from itertools import islice

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import repro
from repro.acceleration.cuda.cuda_graphs import GraphedFunction
from repro.acceleration.cuda.graphed_inference import GraphedNetwork
from repro.config.recipe import Recipe
from repro.data import select
from repro.engine.inference import convert_for_inference, stack_images
from repro.engine.muon import compute_updates
from repro.engine.trainer import Trainer

pytestmark = pytest.mark.slow

SIZES = {"imgsz": 256, "crop": 128}
NARROW = {"width": 0.125}


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("name", "options", "overrides", "dtype"),
    [
        ("dgf-yolo", {}, {"optimizer": "Muon", "lr0": 0.003}, torch.bfloat16),
        ("yolov8n", {}, {"crop": None, "imgsz": 128, "close_mosaic": 1, "select": "best"}, torch.float16),
        ("smff-yolo", NARROW, {"optimizer": "Adam", "lr0": 0.001}, torch.bfloat16),
        ("retinanet", NARROW, {"lr0": 0.001, "warmup_bias_lr": 0}, torch.bfloat16),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(
    train, make_trainer, set_compute_dtype, gpu, tmp_path, name, options, overrides, dtype
):
    set_compute_dtype(dtype)
    val, path = select(train, [train.samples[0].name]), tmp_path / "snapshot"
    settings = SIZES | overrides | {"device": gpu}
    uninterrupted = make_trainer(name, options, val=val, **settings)
    uninterrupted.train()
    list(islice(make_trainer(name, options, path, val, **settings).steps(), 7))
    resumed = make_trainer(name, options, path, val, **settings)
    assert 5 <= resumed.progress.step <= 7
    resumed.train()
    torch.testing.assert_close(resumed.networks.state_dict(), uninterrupted.networks.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.02), (torch.bfloat16, 0.25), (torch.float16, 0.1)])
@pytest.mark.parametrize(("name", "options"), [("dgf-yolo", {}), ("smff-yolo", NARROW), ("faster-rcnn", NARROW)])
def test_a_first_step_has_the_loss_that_it_has_on_a_cpu(
    make_trainer, set_compute_dtype, gpu, name, options, dtype, tolerance
):
    losses = []
    for device, compute_dtype in ((torch.device("cpu"), torch.float32), (gpu, dtype)):
        set_compute_dtype(compute_dtype)
        trainer = make_trainer(name, options, device=device, **SIZES, epochs=1, epoch_steps=1, optimizer="Muon")
        trainer.train()
        losses.append(sum(trainer.tloss.values()))
    assert losses[1] == pytest.approx(losses[0], rel=tolerance)


@pytest.mark.parametrize("name", ["dgf-yolo-pedestrian", "kestrel-visdrone"])
def test_real_images_score_as_they_do_on_a_cpu(gpu, real_data, name):
    on_gpu, on_cpu = (repro.load(name).val(real_data, device=device).box.map50 for device in (str(gpu), "cpu"))
    assert on_gpu > 0.1
    assert on_gpu == pytest.approx(on_cpu, abs=0.002)


@pytest.mark.parametrize("execution", [{"fused_groups": 2}, {"fused_groups": 2, "compile": True}])
def test_fused_and_compiled_training_match_eager_training(train, set_compute_dtype, gpu, execution, monkeypatch):
    set_compute_dtype(torch.float32)
    overrides = {"batch": 2, "nbs": 8, "epochs": 4, "epoch_steps": 9, "warmup_epochs": 1, "select": "last"}
    recipe = Recipe(**SIZES, **overrides, optimizer="Muon", lr0=0.002, warmup_bias_lr=0, enlarge=8, small_boxes=True)
    updates = []
    for options in ({"fused_groups": 1}, execution):
        monkeypatch.setenv("REPRO_FAST_CUDA", str(int(options is execution)))
        torch.manual_seed(0)
        network = repro.build("kestrel", len(train.classes))
        start = parameters_to_vector(network.parameters()).detach()
        trainer = Trainer(network, train, None, recipe, seed=0, device=gpu, **options)
        trainer.train()
        updates.append(torch.cat([weight.detach().cpu().flatten() for weight in network.parameters()]) - start)
    assert torch.cosine_similarity(*updates, dim=0) > 0.9
    assert updates[1].norm() == pytest.approx(updates[0].norm(), rel=0.05)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("dgf-yolo", "kestrel", "yolo26n", "yolo11n", "tph-yolov5n", "yolox-nano")),
        ("dgf-yolo", {"attention": "ema", "box_loss": "wiou"}),
        ("smff-yolo", NARROW),
    ],
)
def test_graphed_training_gives_the_weights_of_eager_training(make_trainer, gpu, monkeypatch, name, options):
    monkeypatch.setattr("repro.losses.anchor_based_loss.MAX_HOST_LOGITS", 0)
    monkeypatch.setattr("repro.acceleration.training_accelerator.compute_max_group_count", lambda *_: 1)
    states = []
    for is_graphed in (False, True):
        monkeypatch.setenv("REPRO_FAST_CUDA", str(int(is_graphed)))
        trainer = make_trainer(name, options, device=gpu, **SIZES, optimizer="Muon", lr0=0.003)
        trainer.train()
        assert trainer.accelerator.describe()["uncompiled_graphs"] == is_graphed
        states.append(trainer.networks.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_the_host_and_the_gpu_assign_the_same_anchors(make_trainer, gpu, monkeypatch):
    monkeypatch.setenv("REPRO_FAST_CUDA", "1")
    losses = []
    for limit in (0, 2**30):
        monkeypatch.setattr("repro.losses.anchor_based_loss.MAX_HOST_LOGITS", limit)
        trainer = make_trainer("smff-yolo", NARROW, device=gpu, **SIZES, epochs=1, epoch_steps=1)
        trainer.train()
        losses.append(trainer.tloss)
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_muons_cuda_graph_gives_the_eager_updates(gpu):
    graphed = GraphedFunction(compute_updates)
    for _ in range(4):
        directions = [torch.randn(32, 16, 3, 3, device=gpu), torch.randn(64, 16, device=gpu)]
        torch.testing.assert_close(graphed(directions), compute_updates(directions))
    assert len(graphed.captures) == 1


@pytest.mark.parametrize(("name", "options"), [("dgf-yolo", {}), ("kestrel", {}), ("smff-yolo", NARROW)])
def test_graphed_half_precision_predictions_are_those_of_float32(gpu, name, options):
    network = repro.build(name, 3, **options).eval()
    graphed = GraphedNetwork(convert_for_inference(copy.deepcopy(network).to(gpu)))
    for height in (96, 128) * 3:
        pixels = torch.randint(256, (1, height, 160, 3), dtype=torch.uint8)
        with torch.no_grad():
            expected = network(stack_images(list(pixels.numpy())))[0]
        torch.testing.assert_close(graphed(pixels.to(gpu)).cpu(), expected, atol=1e-3, rtol=5e-3)
    assert len(graphed.graphed.captures) == 2
