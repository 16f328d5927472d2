import copy

import pytest
import torch

from repro.acceleration import gpu_memory
from repro.acceleration.gpu_memory import (
    GIB,
    STATE_COPY_COUNT,
    configure_checkpointing,
    estimate_peak_bytes,
    plan_memory,
)
from repro.acceleration.module_replacement import accelerate_modules
from repro.blocks.checkpointing import CheckpointableBlock, set_checkpointing
from repro.models.registry import build
from repro.papers import TABLES
from repro.runs.profile import load_profile

SMALL_SMFF = {"width": 0.0625, "heads": [1], "backbone": "yolov5m"}  # has C3, ELAN and Swin blocks


def make_batch(input_size=64):
    boxes = {"batch_idx": torch.arange(2), "cls": torch.zeros(2, 1), "bboxes": torch.full((2, 4), 0.15)}
    return boxes | {"img": torch.rand(2, 3, input_size, input_size)}


def measure_saved_bytes(function):
    """Return the size of the distinct storages that autograd saves during `function()`, and its result."""
    storages = {}

    def record_storage(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        result = function()
    return sum(storage.nbytes() for storage in storages.values()), result


@pytest.mark.parametrize("mode", ["float32", "bfloat16", pytest.param("kernels", marks=pytest.mark.slow)])
def test_checkpointing_saves_less_and_changes_no_gradient_or_running_statistic(mode):
    torch.manual_seed(0)
    network, batch, results = build("smff-yolo", **SMALL_SMFF), make_batch(), []
    accelerate_modules(network, kernels=mode == "kernels")
    for enabled in (False, True):
        replica = copy.deepcopy(network)
        set_checkpointing(replica, enabled)
        with torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
            saved_bytes, (loss, _) = measure_saved_bytes(lambda replica=replica: replica.loss(batch))
        loss.backward()
        results.append((saved_bytes, [p.grad for p in replica.parameters()], replica.state_dict()))
    (plain_bytes, *expected), (checkpointed_bytes, *actual) = results
    assert checkpointed_bytes < 0.6 * plain_bytes
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_estimate_is_just_above_what_a_real_forward_pass_saves():
    network = build("yolov5n", width=0.25)
    initial_state = copy.deepcopy(network.state_dict())
    estimate = estimate_peak_bytes(network, 2, 320, torch.float32)
    torch.testing.assert_close(network.state_dict(), initial_state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in network.parameters())
    saved_bytes, _ = measure_saved_bytes(lambda: network.predict(make_batch(320)["img"]))
    state_bytes = STATE_COPY_COUNT * sum(parameter.nbytes for parameter in network.parameters())
    assert saved_bytes < estimate - state_bytes < 1.25 * saved_bytes


@pytest.mark.parametrize(("free_bytes", "expected"), [(24 * GIB, True), (80 * GIB, False)])
def test_checkpointing_is_enabled_only_when_free_memory_requires_it(monkeypatch, free_bytes, expected):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 80 * GIB))
    monkeypatch.setattr(gpu_memory, "estimate_peak_bytes", lambda *arguments: 34 * GIB)
    network = build("smff-yolo", **SMALL_SMFF)
    configure_checkpointing(network, 4, 1536, torch.bfloat16, torch.device("cuda"))
    assert {block.checkpointing for block in network.modules() if isinstance(block, CheckpointableBlock)} == {expected}


def test_the_largest_paper_run_fits_in_24_gib_with_checkpointing():
    run = TABLES["smff-table5"].build_run("YOLOv5x-improved", load_profile("paper"))
    with torch.device("meta"):
        network = build(run.model, 10, **run.options)
    peak_bytes = estimate_peak_bytes(network, run.recipe.batch, run.recipe.imgsz, checkpointing=True)
    assert 8 * GIB < peak_bytes < (23 * GIB - gpu_memory.OVERHEAD_BYTES) / gpu_memory.OVERHEAD_FACTOR


@pytest.mark.slow
def test_every_paper_run_fits_in_24_gib():
    profile = load_profile("paper")
    runs = [table.build_run(label, profile) for table in TABLES.values() for label in table.rows]
    for run in {(run.model, str(run.options), run.recipe.imgsz, run.recipe.batch): run for run in runs}.values():
        with torch.device("meta" if run.model == "smff-yolo" else "cpu"):
            network = build(run.model, 10, **run.options)
        plan = plan_memory(network, run.recipe.batch, run.recipe.imgsz)
        assert plan.required_bytes <= 24 * GIB, run
